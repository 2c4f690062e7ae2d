#include "report/metrics.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "report/tables/check.h"
#include "report/tables/compare.h"
#include "report/tables/doctor.h"
#include "report/tables/fleet.h"
#include "report/tables/presets.h"

namespace ferry {
namespace {

constexpr std::string_view concurrent_set_label = "company";

/// Returns null unless the table `table_id` has metrics to compare.
const TableSchema* find_metric_schema(std::string_view table_id) {
    const TableSchema* schema = find_schema(table_id);
    const bool has_metrics = schema != nullptr && schema->role == TableRole::results &&
                             std::ranges::contains(schema->columns, ColumnRole::metric, &ColumnSchema::role);
    return has_metrics ? schema : nullptr;
}

/// Maps the number of each test with several transfers to a hash of those transfers, since the rate of a
/// transfer depends on the concurrent ones.
std::map<std::string, std::string> hash_concurrent_sets(const Table& transfers) {
    std::map<std::string, std::vector<std::string>> routes_by_test;
    for (const Record& row : transfers.rows)
        routes_by_test[format_field(row, keys::test.name)].push_back(fmt::format(
            "{}>{}>{} {} {}", row.get(keys::sources), row.get(keys::engine), row.get(keys::destinations),
            format_field(row, keys::workers.name), format_field(row, keys::bytes.name)));
    std::map<std::string, std::string> hashes;
    for (auto& [test, routes] : routes_by_test) {
        if (routes.size() < 2) continue;
        std::ranges::sort(routes);
        // FNV-1a, which unlike std::hash is the same in every build.
        std::uint32_t hash = 0x811C9DC5U;
        for (const char character : fmt::format("{}", fmt::join(routes, ";")))
            hash = (hash ^ static_cast<unsigned char>(character)) * 0x01000193U;
        hashes[test] = fmt::format("{:08x}", hash);
    }
    return hashes;
}

/// Parses a transfer's operands in plan notation: engine C is a CPU, and memory U is pageable.
Bottleneck infer_transfer_bottleneck(const Record& row) {
    const std::string_view engine = row.get(keys::engine);
    const std::array operands{row.get(keys::sources), row.get(keys::destinations)};
    if (engine.empty() || engine.starts_with('C') || operands[0].contains('U') || operands[1].contains('U'))
        return Bottleneck::host;
    const std::string local_memory = fmt::format("G{}", engine.substr(1, engine.find('.') - 1));
    const auto is_local = [&](std::string_view name) { return name == local_memory || name == "N0"; };
    return std::ranges::all_of(operands, is_local) ? Bottleneck::device_memory : Bottleneck::link;
}

Bottleneck infer_bottleneck(std::string_view table_id, const Record& row, std::span<const Record> devices) {
    if (table_id == tables::transfers.id || table_id == tables::cells.id)
        return infer_transfer_bottleneck(row);
    // These tables have hardware specifications, which do not vary.
    if (table_id == tables::devices.id || table_id == tables::topology.id) return Bottleneck::device_memory;
    const Record* device = find_device(devices, row.get(keys::device));
    const bool is_on_accelerator = device != nullptr && !is_numa_node(*device);
    return is_on_accelerator || table_id == tables::host_pairs.id ? Bottleneck::link : Bottleneck::host;
}

std::optional<Metric> read_metric(const Record& row, const ColumnSchema& column) {
    const double value = row.number(column.key).value_or(0);
    if (value <= 0 || row.get(keys::samples).value_or(0) < column.metric.min_sample_count)
        return std::nullopt;
    const double bound = row.number(column.metric.noise_bound_key).value_or(value);
    const Seconds median_time = row.get(keys::median_s).value_or(Seconds{1});
    const double noise = std::max(std::abs(bound - value) / value, row.get(keys::relative_mad).value_or(0));
    const double peak_ratio = median_time / row.get(keys::min_s).value_or(median_time);
    return Metric{column.key, column.unit, value, noise, column.metric.is_tail, peak_ratio};
}

}  // namespace

std::string to_string(const Value& value) {
    if (const auto* text = std::get_if<std::string>(&value)) return *text;
    return std::visit([](const auto& alternative) { return fmt::format("{}", alternative); }, value);
}

std::string format_field(const Record& row, std::string_view key) {
    const Value* value = row.find(key);
    return value == nullptr ? "" : to_string(*value);
}

std::string Metric::get_name_suffix() const {
    return key == keys::bytes_per_s.name ? "" : ", " + std::string(key);
}

std::string MetricSeries::get_name(const DisplayNames& names) const {
    std::string name;
    for (const auto& [key, value] : labels) {
        const bool needs_key = value.find_first_not_of("0123456789") == std::string::npos ||
                               value == "true" || key == concurrent_set_label;
        if (!name.empty()) name += ", ";
        if (needs_key) name += key + '=';
        name += get_display_name(names, value);
    }
    return name;
}

MetricSeries make_series(const TableSchema& schema, const Record& row, std::span<const Record> devices) {
    MetricSeries series{.table = schema.id,
                        .status = get_row_status(row),
                        .in_cache = row.get(keys::in_cache),
                        .size = row.get(keys::bytes)};
    const auto* const path = std::ranges::find(path_infos, row.get(keys::path_id), &PathInfo::id);
    if (path != path_infos.end()) series.path_kind = path->kind;
    series.bottleneck = series.path_kind ? path->bottleneck : infer_bottleneck(schema.id, row, devices);
    // A transfer that fits in a cache is so short that launch overhead affects its rate.
    if (series.in_cache) series.bottleneck = std::max(series.bottleneck, Bottleneck::link);
    for (const ColumnSchema& column : schema.columns) {
        if (column.role == ColumnRole::metric) {
            if (const auto metric = read_metric(row, column)) series.metrics.push_back(*metric);
        } else if (column.role == ColumnRole::identity) {
            std::string value = format_field(row, column.key);
            const auto position =
                column.key == keys::device.name ? series.labels.begin() : series.labels.end();
            if (!value.empty() && value != "false")
                series.labels.emplace(position, column.key, std::move(value));
        }
    }
    return series;
}

std::string get_row_name(const Table& table, const Record& row, const DisplayNames& names) {
    const TableSchema* schema = find_metric_schema(table.id);
    return schema == nullptr ? table.id : make_series(*schema, row).get_name(names);
}

bool is_derived_table(std::string_view table_id, std::string_view main_table_id) {
    return (main_table_id == tables::paths.id || main_table_id == tables::cells.id) &&
           (table_id == tables::transfers.id || table_id == tables::totals.id);
}

std::vector<MetricSeries> list_series(const Report& report) {
    std::vector<MetricSeries> series_list;
    std::map<std::string, std::string> hashes;
    for (const Table& table : report.tables) {
        const TableSchema* schema = find_metric_schema(table.id);
        if (schema == nullptr || is_derived_table(table.id, report.tables.front().id)) continue;
        // The table `totals` follows `transfers`, and uses its hashes.
        if (table.id == tables::transfers.id) hashes = hash_concurrent_sets(table);
        std::map<std::string, int> occurrence_counts;
        for (const Record& row : table.rows) {
            MetricSeries& series = series_list.emplace_back(make_series(*schema, row, report.devices));
            if (const auto hash = hashes.find(format_field(row, keys::test.name)); hash != hashes.end())
                series.labels.emplace_back(concurrent_set_label, hash->second);
            if (const int count = ++occurrence_counts[series.get_name()]; count > 1)
                series.labels.emplace_back("repeat", std::to_string(count));
        }
    }
    return series_list;
}

std::vector<MetricSeries> list_measured_series(const Report& report) {
    std::vector<MetricSeries> series_list = list_series(report);
    std::erase_if(series_list, [&](const MetricSeries& series) {
        return series.status == Status::skipped ||
               (series.table == tables::changes.id && report.tables.front().id != series.table);
    });
    return series_list;
}

bool have_similar_working_sets(const MetricSeries& lhs, const MetricSeries& rhs) {
    if (lhs.in_cache != rhs.in_cache) return false;
    // Only `check` chooses sizes from free memory. In other tables the size is a label or a progress count.
    if (!lhs.path_kind || !lhs.size || !rhs.size) return true;
    return std::max(*lhs.size, *rhs.size) <= std::min(*lhs.size, *rhs.size) * 3 / 2;
}

}  // namespace ferry
