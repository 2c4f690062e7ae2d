#include "cli/option_group.h"

#include <fmt/ranges.h>

#include <charconv>
#include <cmath>
#include <sstream>
#include <utility>

#include "cli/cli11.h"
#include "core/containers.h"
#include "core/strings.h"
#include "ferry/error.h"
#include "platform/files.h"

namespace ferry::cli {
namespace {

std::string get_long_name(const std::string& names) { return std::string(split_string(names, ',').back()); }

std::string parse_file_name(const std::string& name) {
    if (name.empty()) throw Error(ErrorCode::bad_input, "the file name is empty");
    return name;
}

}  // namespace

CLI::Option* OptionGroup::add_value(const std::string& names, const std::string& placeholder,
                                    const std::string& help, std::function<void(const std::string&)> parse) {
    const auto parse_with_context = [name = get_long_name(names), parse = std::move(parse)](
                                        const std::string& text) { at_place(name, [&] { parse(text); }); };
    return app_->add_option_function<std::string>(names, parse_with_context, help)
        ->type_name(placeholder)
        ->group(group_)
        ->take_last();
}

CLI::Option* OptionGroup::add_file(const std::string& names, const std::string& help, std::string& target) {
    return add_parsed(names, "FILE", help, target, parse_file_name);
}

CLI::Option* OptionGroup::add_files(const std::string& names, const std::string& help,
                                    std::vector<std::string>& target) {
    const auto store = [name = get_long_name(names), &target](const std::vector<std::string>& files) {
        target = at_place(name, [&] { return to_vector(files, parse_file_name); });
    };
    return app_->add_option_function<std::vector<std::string>>(names, store, help)
        ->type_name("FILE")
        ->group(group_)
        ->allow_extra_args(false);
}

CLI::Option* OptionGroup::add_flag(const std::string& names, bool& target, const std::string& help) {
    return app_->add_flag(names, target, help)->group(group_);
}

CLI::Option* OptionGroup::add_integer(const std::string& names, int min_value, int max_value,
                                      const std::string& help, std::function<void(int)> store) {
    return add_value(names, "N", help,
                     [min_value, max_value, store = std::move(store)](const std::string& text) {
                         store(parse_integer(text, min_value, max_value));
                     });
}

CLI::Option* OptionGroup::add_percentage(const std::string& names, const std::string& help,
                                         std::optional<double>& fraction) {
    return add_value(names, "PERCENT", help, [&fraction](const std::string& text) {
        double percent = -1;
        const std::string_view suffix =
            trim_whitespace(std::from_chars(text.data(), text.data() + text.size(), percent).ptr);
        if (std::isnan(percent) || percent < 0 || percent >= 100 || (!suffix.empty() && suffix != "%"))
            throw Error(ErrorCode::bad_input, quote(text) + " is not a percentage from 0 to below 100");
        if (suffix.empty() && percent > 0 && percent < 1)
            throw Error(ErrorCode::bad_input,
                        quote(text) + " is ambiguous: it could be a fraction or a percentage",
                        fmt::format("write {:g}% or {:g}%", 100 * percent, percent));
        fraction = percent / 100;
    });
}

CLI::Option* OptionGroup::add_choice(const std::string& names, const std::vector<std::string>& choices,
                                     const std::string& help, std::function<void(std::size_t)> store) {
    return add_value(names, "NAME", fmt::format("{}: {}", help, fmt::join(choices, ", ")),
                     [choices, store = std::move(store)](const std::string& text) {
                         store(find_name_index(text, choices, "choice"));
                     });
}

int parse_int(std::string_view text) {
    const auto number = to_integer(text.starts_with('+') ? text.substr(1) : text);
    if (number && std::in_range<int>(*number)) return static_cast<int>(*number);
    throw Error(ErrorCode::bad_input, quote(text) + (number ? " is out of range" : " is not an integer"));
}

std::vector<std::string> split_list(std::string_view text) {
    return to_vector(split_string(text, ','), [](auto item) { return std::string(trim_whitespace(item)); });
}

bool is_option_given(const CLI::App& app, const std::string& name) {
    const CLI::Option* option = app.get_option_no_throw(name);
    return option != nullptr && option->count() > 0;
}

bool parse_arguments(CLI::App& app, Arguments arguments) {
    try {
        app.parse(std::vector(arguments.rbegin(), arguments.rend()));
        return true;
    } catch (const CLI::Success& request) {
        std::ostringstream text;
        app.exit(request, text, text);
        print(text.str());
        return false;
    } catch (const CLI::ParseError& error) {
        std::string command = app.get_name();
        for (auto subcommands = app.get_subcommands(); !subcommands.empty();
             subcommands = subcommands.front()->get_subcommands())
            command += ' ' + subcommands.front()->get_name();
        throw Error(ErrorCode::bad_input, escape_control_characters(error.what()),
                    fmt::format("see {} --help", command));
    }
}

}  // namespace ferry::cli
