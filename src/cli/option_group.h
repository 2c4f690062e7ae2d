#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ferry/units.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace ferry::cli {

using Arguments = std::span<const std::string>;

/// Throws Error unless `text` is an integer that fits an int.
int parse_int(std::string_view text);
/// Splits `text` at commas, and trims each element.
std::vector<std::string> split_list(std::string_view text);

/// Declares options whose values are read by ferry's parsers, so that all errors have the same form.
class OptionGroup {
public:
    OptionGroup(CLI::App& app, std::string group) : app_(&app), group_(std::move(group)) {}

    /// An Error that `parse` throws is prefixed with the option's name.
    CLI::Option* add_value(const std::string& names, const std::string& placeholder, const std::string& help,
                           std::function<void(const std::string&)> parse);
    CLI::Option* add_file(const std::string& names, const std::string& help, std::string& target);
    /// The option may be repeated.
    CLI::Option* add_files(const std::string& names, const std::string& help,
                           std::vector<std::string>& target);
    CLI::Option* add_flag(const std::string& names, bool& target, const std::string& help);
    CLI::Option* add_integer(const std::string& names, int min_value, int max_value, const std::string& help,
                             std::function<void(int)> store);
    /// Stores the percentage divided by 100 in `fraction`.
    CLI::Option* add_percentage(const std::string& names, const std::string& help,
                                std::optional<double>& fraction);
    CLI::Option* add_choice(const std::string& names, const std::vector<std::string>& choices,
                            const std::string& help, std::function<void(std::size_t)> store);

    // In the following, `target` may be a std::optional. The library checks its range.

    /// Assigns the result of `parse` to `target`.
    CLI::Option* add_parsed(const std::string& names, const std::string& placeholder, const std::string& help,
                            auto& target, auto parse) {
        return add_value(names, placeholder, help,
                         [&target, parse](const std::string& text) { target = parse(text); });
    }
    CLI::Option* add_integer(const std::string& names, const std::string& help, auto& target) {
        return add_parsed(names, "N", help, target, parse_int);
    }
    CLI::Option* add_duration(const std::string& names, const std::string& help, auto& target) {
        return add_parsed(names, "TIME", help, target, parse_duration);
    }
    /// `table` is an EnumNames with static storage duration.
    CLI::Option* add_enum(const std::string& names, const auto& table, const std::string& help,
                          auto& target) {
        return add_choice(names, table.list_names(), help,
                          [&table, &target](std::size_t index) { target = table.entries.at(index).value; });
    }

private:
    CLI::App* app_;
    std::string group_;
};

/// Returns false if `arguments` request the help or the version, which it prints. Throws Error.
bool parse_arguments(CLI::App& app, Arguments arguments);

/// Whether `app` has the option `name`, and the command line contains it.
bool is_option_given(const CLI::App& app, const std::string& name);

}  // namespace ferry::cli
