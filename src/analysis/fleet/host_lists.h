#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/containers.h"
#include "ferry/report.h"

namespace ferry::fleet {

/// Returns whether a shell and a scheduler both take `name` for exactly one host. Slurm expands `ALL`, ranges
/// in brackets, and commas.
bool is_valid_host_name(std::string_view name);

/// Splits `elements` into spans of adjacent elements for which `get_key` returns equal values.
auto split_by_key(const auto& elements, auto get_key) {
    const auto has_same_key = [&](const auto& lhs, const auto& rhs) {
        return std::invoke(get_key, lhs) == std::invoke(get_key, rhs);
    };
    return to_vector(std::views::chunk_by(elements, has_same_key), [](auto run) { return std::span(run); });
}

enum class HostList : std::uint8_t { bad, good };

/// Returns the valid names of the bad or the good hosts of a fleet report, one per line.
std::string format_host_list(const Report& fleet_report, HostList list);

/// Returns the first few of `names`, and how many follow.
std::string abbreviate_names(std::span<const std::string> names);

}  // namespace ferry::fleet
