#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "ferry/error.h"

namespace ferry::cli::transferbench {

using NameList = std::initializer_list<const char*>;

class EnvironmentVariables {
public:
    /// Reads all variables. Throws Error, naming the variable, if an integer is invalid or out of range.
    EnvironmentVariables();

    [[nodiscard]] bool is_set(const std::string& name) const { return values_.contains(name); }
    /// Returns the value that is set, or else the default, which may be empty.
    [[nodiscard]] std::string get_string(const std::string& name) const;
    [[nodiscard]] std::optional<int> find_integer(const std::string& name) const;
    [[nodiscard]] int get_integer(const std::string& name) const { return find_integer(name).value_or(0); }
    [[nodiscard]] bool is_enabled(const std::string& name) const { return get_integer(name) != 0; }
    /// Returns `parse` of the variable's value. An Error is prefixed with `name`.
    [[nodiscard]] auto parse_variable(const std::string& name, auto parse) const {
        return at_place(name, [&] { return parse(get_string(name)); });
    }

    /// Sets a default that depends on the machine or the preset.
    void set_default(const std::string& name, const std::string& value) { defaults_[name] = value; }
    void set_default(const std::string& name, int value) { set_default(name, std::to_string(value)); }

    [[nodiscard]] bool is_csv() const { return is_enabled("OUTPUT_TO_CSV"); }
    /// Returns the version and the settings that all commands share.
    [[nodiscard]] std::string format_header() const;
    [[nodiscard]] std::string format_section(std::string_view title, NameList names) const;

private:
    [[nodiscard]] std::string format_lines(NameList names) const;

    std::map<std::string, std::string> values_;
    std::map<std::string, std::string> defaults_;
};

std::string get_version_line();
std::string format_variables_help();

}  // namespace ferry::cli::transferbench
