#include <fmt/ranges.h>

#include <algorithm>

#include "cli/cli11.h"
#include "cli/command.h"
#include "cli/errors.h"
#include "core/version.h"
#include "platform/resource_limits.h"
#include "platform/standard_streams.h"

namespace ferry::cli {
namespace {

struct CommandInfo {
    const char* name;
    const char* description;
    std::unique_ptr<Command> (*make_command)();
};

constexpr auto command_table = std::to_array<CommandInfo>({
    {"check", "Measure every path, and compare it with its expected bandwidth", make_check_command},
    {"run", "Run a plan of transfers", make_run_command},
    {"latency", "Measure the latency of small transfers on each path", make_latency_command},
    {"stream", "Stream blocks continuously, and verify every word", make_stream_command},
    {"window", "Measure CPU access to a mapped window, by access width", make_window_command},
    {"effects", "Measure hardware effects, and compare them with a model", make_effects_command},
    {"topo", "Show the NUMA and PCIe topology", make_topo_command},
    {"doctor", "Find configuration faults, without measuring", make_doctor_command},
    {"compare", "Show the changes between saved results", make_compare_command},
    {"report", "Convert saved results, or merge those of many hosts", make_report_command},
    {"preset", "Run a predefined set of transfers", make_preset_command},
});

/// A command line, with the names of its subcommands separated from the rest.
struct CommandTokens {
    const CLI::App* command;               ///< the innermost one
    std::vector<std::string> names{};      ///< such as "preset", "p2p"
    std::vector<std::string> arguments{};  ///< in their original order
    /// The first option that only other commands have. Its value could be mistaken for a positional argument.
    std::optional<std::string> foreign_option{};
};

/// Searches `app` and all of its subcommands.
const CLI::Option* find_option(const CLI::App& app, const std::string& name) {
    if (const CLI::Option* option = app.get_option_no_throw(name)) return option;
    for (const CLI::App* command : app.get_subcommands({})) {
        if (const CLI::Option* option = find_option(*command, name)) return option;
    }
    return nullptr;
}

std::vector<std::string> list_subcommand_names(const CLI::App& app) {
    return to_vector(app.get_subcommands({}), &CLI::App::get_name);
}

/// An option's value is never treated as a subcommand.
CommandTokens split_command_tokens(const CLI::App& app, Arguments arguments) {
    CommandTokens tokens{&app};
    std::vector<std::string> option_names;
    bool is_value = false;
    for (const std::string& argument : arguments) {
        const std::string name = to_lowercase(argument);
        if (!is_value && std::ranges::contains(list_subcommand_names(*tokens.command), name)) {
            tokens.command = tokens.command->get_subcommand(tokens.names.emplace_back(name));
            continue;
        }
        tokens.arguments.push_back(argument);
        const auto* option = !is_value && argument.starts_with('-') ? find_option(app, argument) : nullptr;
        if (option != nullptr) option_names.push_back(argument);
        is_value = option != nullptr && option->get_items_expected_min() > 0;
    }
    for (const std::string& name : option_names) {
        if (!tokens.foreign_option && tokens.command->get_option_no_throw(name) == nullptr)
            tokens.foreign_option = name;
    }
    return tokens;
}

std::string join_command_names(const CommandTokens& tokens) {
    return tokens.names.empty() ? "check" : fmt::format("{}", fmt::join(tokens.names, " "));
}

/// Suggests a name, where CLI11 would only report an unexpected argument.
void reject_unknown_command(const CommandTokens& tokens) {
    const std::vector<std::string> valid_names = list_subcommand_names(*tokens.command);
    if (valid_names.empty()) return;
    const std::string noun = tokens.names.empty() ? "command" : tokens.names.back();
    if (tokens.arguments.empty() || tokens.arguments.front().starts_with('-')) {
        reject_if(!tokens.names.empty() && (tokens.arguments.empty() || tokens.foreign_option),
                  noun + " needs a name", suggest_name("", valid_names));
        return;
    }
    reject_if(to_lowercase(tokens.arguments.front()) == "fleet", "fleet is a separate program, ferry-fleet",
              "start it with mpirun or srun, or merge saved results with ferry report DIR");
    find_name_index(tokens.arguments.front(), valid_names, noun);
}

/// Returns the arguments with the subcommands first, so that the innermost one parses every option.
std::vector<std::string> move_command_first(const CLI::App& app, CommandTokens tokens) {
    if (tokens.command == app.get_subcommand("help")) {
        tokens = split_command_tokens(app, tokens.arguments);
        tokens.arguments.emplace_back("--help");
    }
    reject_unknown_command(tokens);
    if (const std::string name = join_command_names(tokens); tokens.foreign_option)
        throw Error(ErrorCode::bad_input, *tokens.foreign_option + " does not apply to " + name,
                    "see ferry " + name + " --help");
    append_range(tokens.names, tokens.arguments);
    return tokens.names;
}

}  // namespace

CommandMap define_ferry(CLI::App& app) {
    app.name("ferry")->description(
        "Measures, verifies and explains data movement between a host and its accelerators.\n"
        "With no command it runs check.");
    app.set_version_flag("--version", fmt::format("ferry {}", version));
    app.require_subcommand(0, 1)->ignore_case();
    CommandMap commands;
    (commands[&app] = make_check_command())->add_options(app);
    for (const auto& [name, description, make_command] : command_table) {
        CLI::App* subcommand = app.add_subcommand(name, description)->group("Commands");
        (commands[subcommand] = make_command())->add_options(*subcommand);
    }
    app.add_subcommand("help", "Show the options of a command, as in ferry help stream")->group("Commands");
    // These are listed for the help and for suggestions. As the first argument, main() handles them.
    for (const std::string name : {"transferbench", "nvbandwidth"}) {
        CLI::App* drop_in = app.add_subcommand(name, "Accept the command line of the program of this name");
        drop_in->group("Commands")->allow_extras()->callback([name] {
            throw Error(ErrorCode::bad_input, name + " must be the first argument",
                        "in place of ferry's options, set FERRY_SIM, FERRY_GPUS or FERRY_TIMEOUT");
        });
    }
    return commands;
}

int run_ferry(Arguments arguments) {
    protect_standard_streams();
    CLI::App app;
    const CommandMap commands = define_ferry(app);
    const CommandTokens tokens = split_command_tokens(app, arguments);
    std::optional<FailedRun> valid_run;
    try {
        const CommonOptions defaults = read_default_options();
        for (const auto& entry : commands) entry.second->common = defaults;
        if (!parse_arguments(app, move_command_first(app, tokens))) return exit_success;
        const std::vector<CLI::App*> subcommands = app.get_subcommands();
        Command& command = *commands.at(subcommands.empty() ? &app : subcommands.front());
        command.complete_options(*tokens.command);
        valid_run = {command.common, command.list_all_files()};
        return command.execute(arguments);
    } catch (const std::exception& exception) {
        const Error error = convert_to_error(exception);
        write_failure_verdict(join_command_names(tokens),
                              valid_run ? *valid_run : scan_output_options(arguments), error);
        return print_error("ferry", error);
    }
}

}  // namespace ferry::cli
