// A build tool that writes the manual pages and the Bash completion from the programs' option definitions.

#include <fmt/ranges.h>

#include <cstdio>

#include "cli/cli11.h"
#include "cli/command.h"
#include "cli/fleet_command_line.h"
#include "core/version.h"
#include "platform/files.h"

namespace ferry::cli {
namespace {

void visit_commands(const std::string& path, const CLI::App& app, const auto& visit) {
    visit(path, app);
    for (const CLI::App* command : app.get_subcommands({}))
        visit_commands(path + ' ' + command->get_name(), *command, visit);
}

std::vector<std::string> list_option_names(const CLI::Option& option) {
    std::vector<std::string> names;
    for (const std::string& name : option.get_snames()) names.push_back('-' + name);
    for (const std::string& name : option.get_lnames()) names.push_back("--" + name);
    return names;
}

std::string escape_roff(std::string_view text) {
    std::string escaped = "\\&";
    for (const char character : text) {
        if (character == '-' || character == '\\') escaped += '\\';
        escaped += character == '\n' ? ' ' : character;
    }
    return escaped;
}

std::string format_option_entry(const CLI::Option& option) {
    const std::string names = fmt::format("{}", fmt::join(list_option_names(option), ", "));
    return fmt::format(".TP\n\\fB{}\\fR{}\\fI{}\\fR\n{}\n", escape_roff(names), names.empty() ? "" : " ",
                       escape_roff(option.get_type_name()), escape_roff(option.get_description()));
}

std::string format_manual_page(const CLI::App& program, std::string_view summary,
                               std::string_view related_program) {
    const std::string& name = program.get_name();
    std::string page = fmt::format(
        ".TH {0} 1 \"\" \"ferry {1}\"\n.SH NAME\n{0} \\- {2}\n.SH SYNOPSIS\n.B "
        "{0}\n{3}[\\fIoptions\\fR]\n.SH DESCRIPTION\n",
        name, version, summary, program.get_subcommands({}).empty() ? "" : "[\\fIcommand\\fR] ");
    visit_commands(name, program, [&](const std::string& path, const CLI::App& command) {
        const bool is_root = &command == &program;
        if (!is_root) page += fmt::format(".SS {}\n", escape_roff(path));
        page += escape_roff(command.get_description()) + (is_root ? "\n.SH OPTIONS\n" : "\n");
        std::vector<std::string> inherited_options;
        for (const CLI::Option* option : command.get_options()) {
            const CLI::Option* root_option =
                is_root ? nullptr : program.get_option_no_throw(option->get_name());
            if (root_option == nullptr || format_option_entry(*root_option) != format_option_entry(*option))
                page += format_option_entry(*option);
            else if (option != command.get_help_ptr())
                inherited_options.push_back(option->get_name());
        }
        if (!inherited_options.empty())
            page += fmt::format(".PP\nAs above: {}.\n",
                                escape_roff(fmt::format("{}", fmt::join(inherited_options, ", "))));
        if (is_root && !program.get_subcommands({}).empty()) page += ".SH COMMANDS\n";
    });
    page +=
        ".SH EXIT STATUS\n0 for success, 1 for a failure, 2 for invalid input, 3 if this machine does not "
        "support the request, and 130 if interrupted.\n.SH SEE ALSO\n";
    return page + fmt::format(".BR {} (1),\nand the manual in share/doc/ferry.\n", related_program);
}

std::string format_bash_completion(const std::vector<const CLI::App*>& programs) {
    std::string words;
    std::string values;
    const auto add_command = [&](const std::string& path, const CLI::App& command) {
        std::vector<std::string> candidates;
        for (const CLI::App* subcommand : command.get_subcommands({}))
            candidates.push_back(subcommand->get_name());
        for (const CLI::Option* option : command.get_options()) {
            const std::string& help = option->get_description();
            // The help of a choice ends with its names.
            std::string choices = option->get_type_name() == "NAME" && help.contains(": ")
                                      ? help.substr(help.rfind(": ") + 2)
                                      : "";
            std::erase(choices, ',');
            for (const std::string& name : list_option_names(*option)) {
                candidates.push_back(name);
                if (!option->get_type_name().empty())
                    values += fmt::format("        ['{} {}']='{}'\n", path, name, choices);
            }
        }
        words += fmt::format("        ['{}']='{}'\n", path, fmt::join(candidates, " "));
    };
    for (const CLI::App* program : programs) visit_commands(program->get_name(), *program, add_command);
    return fmt::format(R"bash(_ferry() {{
    local -A words=(
{}    ) values=(
{}    )
    local path=${{1##*/}} word
    for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
        [[ ${{words["$path $word"]+known}} ]] && path+=" $word"
    done
    mapfile -t COMPREPLY < <(compgen -W "${{values["$path $3"]-${{words[$path]}}}}" -- "$2")
    # An empty reply makes the shell complete file names.
    [[ -z $2 && $path != ferry && $path != *preset && ! ${{values["$path $3"]}} ]] && COMPREPLY=()
    return 0
}}
complete -o default -F _ferry ferry ferry-fleet
)bash",
                       words, values);
}

/// Writes to the working directory.
void write_manual() {
    FleetCommandLine fleet_command_line;
    CLI::App ferry_app;
    CLI::App fleet_app;
    const CommandMap commands = define_ferry(ferry_app);
    define_fleet(fleet_app, fleet_command_line);
    const char* summary = "measure, verify and explain data movement to accelerators";
    write_file_atomically("ferry.1", format_manual_page(ferry_app, summary, "ferry-fleet"));
    write_file_atomically("ferry-fleet.1",
                          format_manual_page(fleet_app, "find the bad hosts of a cluster", "ferry"));
    write_file_atomically("ferry.bash", format_bash_completion({&ferry_app, &fleet_app}));
}

}  // namespace
}  // namespace ferry::cli

int main() try {
    ferry::cli::write_manual();
    return 0;
} catch (const std::exception& error) {
    (void)std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
