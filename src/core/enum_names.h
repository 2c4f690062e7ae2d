#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/containers.h"
#include "core/strings.h"

namespace ferry {

template <typename Enum>
struct EnumName {
    Enum value;
    std::string_view name;
};

/// The one table of an enumeration's names.
template <typename Enum, std::size_t count>
struct EnumNames {
    std::array<EnumName<Enum>, count> entries;

    /// Returns "" if `value` is not in the table.
    [[nodiscard]] std::string get_name(Enum value) const {
        const auto entry = std::ranges::find(entries, value, &EnumName<Enum>::value);
        return entry == entries.end() ? std::string() : std::string(entry->name);
    }
    /// `name` must match exactly.
    [[nodiscard]] constexpr std::optional<Enum> find_value(std::string_view name) const {
        const auto entry = std::ranges::find(entries, name, &EnumName<Enum>::name);
        return entry == entries.end() ? std::nullopt : std::optional(entry->value);
    }
    /// Accepts any letter case. Throws Error, which calls `name` a `noun` and suggests a valid one.
    [[nodiscard]] Enum parse_value(std::string_view name, std::string_view noun) const {
        return entries.at(find_name_index(name, list_names(), noun)).value;
    }
    [[nodiscard]] std::vector<std::string> list_names() const {
        return to_vector(entries, [](const EnumName<Enum>& entry) { return std::string(entry.name); });
    }
};

/// Usage: `inline constexpr auto mode_names = make_enum_names<Mode>({{Mode::all, "all"}, ...});`
template <typename Enum, std::size_t count>
constexpr auto make_enum_names(const EnumName<Enum> (&entries)[count]) {  // NOLINT(*-c-arrays)
    return EnumNames<Enum, count>{std::to_array(entries)};
}

}  // namespace ferry
