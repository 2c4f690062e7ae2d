#include "analysis/fleet/host_lists.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/strings.h"
#include "report/tables/fleet.h"

namespace ferry::fleet {

bool is_valid_host_name(std::string_view name) {
    constexpr std::size_t max_length = 253;
    const std::string normalized = to_lowercase(name);
    return !name.empty() && name.size() <= max_length && name.front() != '-' && name.front() != '.' &&
           normalized != "all" &&
           normalized.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") == std::string::npos;
}

std::string format_host_list(const Report& fleet_report, HostList list) {
    const auto is_bad_row = [](const Record& row) { return row.get(keys::bad); };
    const auto is_good_row = [](const Record& row) {
        // Reports of version 0.1 have no key `good`.
        return row.contains(keys::good) ? row.get(keys::good)
                                        : !row.get(keys::bad) && get_row_status(row) == Status::ok;
    };
    const auto get_host = [](const Record& row) { return row.get(keys::host); };
    std::string text;
    for (const auto rows : split_by_key(fleet_report.tables.front().rows, get_host)) {
        const std::string_view name = get_host(rows.front());
        const bool is_listed = list == HostList::bad ? std::ranges::any_of(rows, is_bad_row)
                                                     : std::ranges::all_of(rows, is_good_row);
        if (is_listed && is_valid_host_name(name)) text += fmt::format("{}\n", name);
    }
    return text;
}

std::string abbreviate_names(std::span<const std::string> names) {
    constexpr std::size_t max_count = 8;
    const std::size_t count = std::min(names.size(), max_count);
    const std::string text = fmt::format("{}", fmt::join(names.first(count), ", "));
    return count == names.size() ? text : fmt::format("{} and {} more", text, names.size() - count);
}

}  // namespace ferry::fleet
