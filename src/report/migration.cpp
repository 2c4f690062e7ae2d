#include <fmt/format.h>

#include <algorithm>

#include "core/strings.h"
#include "platform/kernel_parameters.h"
#include "report/path_kind.h"
#include "report/render.h"
#include "report/tables/check.h"
#include "report/tables/compare.h"
#include "report/tables/fleet.h"
#include "report/tables/latency.h"

namespace ferry {
namespace {

/// Sets `key` in each row that lacks it to the optional value that `infer_value` returns for the row.
void add_missing_key(Table& table, const auto& key, const auto& infer_value) {
    bool is_added = false;
    for (Record& row : table.rows) {
        if (row.contains(key)) continue;
        const auto value = infer_value(row);
        is_added |= value.has_value();
        row.set(key, value);
    }
    if (is_added && !std::ranges::contains(table.columns, key.name, &Column::key))
        table.columns.push_back({key, std::string(key.title), key.unit});
}

std::optional<SkipCause> infer_skip_cause(const Record& row) {
    return row.get(keys::reason) == "dry run" ? std::optional(SkipCause::dry_run) : std::nullopt;
}

std::optional<std::string_view> infer_path_id(const Record& row) {
    for (const PathInfo& path : path_infos) {
        // The name of a remote read ends with its NUMA node.
        if (row.get(keys::group) == path.group && row.get(keys::path).starts_with(path.name)) return path.id;
    }
    return std::nullopt;
}

std::optional<std::string_view> infer_direction(const Record& row) {
    for (const std::string_view direction : {"h2d", "d2h"}) {
        if (row.get(keys::label).contains(direction)) return direction;
    }
    return std::nullopt;
}

void rewrite_field(Record& record, const TextKey& key, const auto& rewrite) {
    if (record.contains(key)) record.set(key, rewrite(record.get(key)));
}

/// Release 0.1.0 saved a host's differences as "KEY is VALUE, where most have MAJORITY; KEY is ...".
std::string filter_differences(std::string_view text) {
    constexpr std::string_view prefix = "kernel_command_line is ";
    constexpr std::string_view separator = ", where most have ";
    constexpr std::size_t npos = std::string_view::npos;
    const std::size_t start = text.find(prefix);
    const std::size_t value_end = text.find(separator, start);
    if (value_end == npos) return std::string(text);
    const std::size_t value_start = start + prefix.size();
    const std::size_t majority_start = value_end + separator.size();
    // A command line may contain "; " too, so the next difference is found by its separator.
    const std::size_t next_separator = text.find(separator, majority_start);
    const std::size_t next_start = next_separator == npos ? npos : text.rfind("; ", next_separator);
    const std::size_t majority_end =
        next_start < majority_start ? text.size() : std::min(next_start, text.size());
    return fmt::format("{}{}{}{}{}", text.substr(0, value_start),
                       filter_kernel_parameters(text.substr(value_start, value_end - value_start)), separator,
                       filter_kernel_parameters(text.substr(majority_start, majority_end - majority_start)),
                       text.substr(majority_end));
}

/// Earlier releases saved the Highway library's name for AVX-512.
std::string rename_instruction_set(std::string_view name) {
    return name.starts_with("AVX3") ? "AVX-512" + std::string(name.substr(4)) : std::string(name);
}

void filter_setup_table(Table& table) {
    const auto is_command_line = [](const Record& row) {
        return row.get(keys::item) == machine_keys::kernel_command_line.name;
    };
    for (Record& row : table.rows) {
        if (!is_command_line(row)) continue;
        rewrite_field(row, keys::old_setting, filter_kernel_parameters);
        rewrite_field(row, keys::new_setting, filter_kernel_parameters);
    }
    std::erase_if(table.rows, [&](const Record& row) {
        return is_command_line(row) && row.get(keys::old_setting) == row.get(keys::new_setting);
    });
}

}  // namespace

bool infer_evidence_names_device(const Finding& finding) {
    return finding.evidence.starts_with(finding.device) ||
           (finding.device.contains(':') && finding.evidence.contains(finding.device));
}

void migrate_report(Report& report) {
    rewrite_field(report.machine, machine_keys::kernel_command_line, filter_kernel_parameters);
    rewrite_field(report.machine, TextKey{"instruction_set"}, rename_instruction_set);
    for (Record& device : report.devices) {
        if (!device.contains(device_keys::label_index))
            device.set(device_keys::label_index,
                       to_integer(split_string(device.get(device_keys::label), ' ').back()));
    }
    for (Table& table : report.tables) {
        add_missing_key(table, keys::skip_cause, infer_skip_cause);
        if (table.id == tables::paths.id) add_missing_key(table, keys::path_id, infer_path_id);
        if (table.id == tables::histogram.id) add_missing_key(table, keys::direction, infer_direction);
        if (table.id == tables::setup.id) filter_setup_table(table);
        if (table.id != tables::hosts.id) continue;
        for (Record& row : table.rows) rewrite_field(row, keys::config_differences, filter_differences);
    }
    for (Finding& finding : report.findings) finding.remedy = filter_differences(finding.remedy);
}

}  // namespace ferry
