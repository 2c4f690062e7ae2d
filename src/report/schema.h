#pragma once

#include <initializer_list>
#include <map>
#include <span>
#include <vector>

#include "report/keys.h"

namespace ferry {

enum class ColumnRole : std::uint8_t {
    identity,  ///< matches a row across runs, and is a Prometheus label
    metric,    ///< is compared across runs and hosts, and is a Prometheus gauge
    counter,   ///< grows with the length of the run
    detail,
};

struct MetricSpec {
    /// The distance from the metric to this column is its noise, unless the row's `spread` is larger.
    std::string_view noise_bound_key{};
    bool is_tail = false;               ///< a high percentile, which any interrupt on the host affects
    std::int64_t min_sample_count = 0;  ///< with fewer samples, single outliers determine the value
};

struct ColumnSchema {
    template <typename T>
    constexpr ColumnSchema(const Key<T>& source, ColumnRole column_role = ColumnRole::detail,
                           MetricSpec spec = {})
        : key(source.name), title(source.title), unit(source.unit), role(column_role), metric(spec) {}

    std::string_view key;
    std::string_view title;
    Unit unit;
    ColumnRole role;
    MetricSpec metric;
};
using ColumnList = std::vector<ColumnSchema>;

constexpr ColumnSchema as_identity(const auto& key) { return {key, ColumnRole::identity}; }
constexpr ColumnSchema as_counter(const auto& key) { return {key, ColumnRole::counter}; }
constexpr ColumnSchema as_metric(const auto& key, MetricSpec spec = {}) {
    return {key, ColumnRole::metric, spec};
}

ColumnList join_columns(std::initializer_list<ColumnList> lists);

enum class TableRole : std::uint8_t {
    results,
    summary,  ///< aggregates another table, so its metrics are neither compared nor exported
};

struct TableSchema {
    std::string_view id;
    ColumnList columns;
    TableRole role = TableRole::results;
};

/// Returns null if this release has no table `table_id`.
const TableSchema* find_schema(std::string_view table_id);
/// Returns the ids of the tables that `command` can produce. It may be "fleet" or the name of a preset.
std::vector<std::string> list_table_ids(std::string_view command);

/// Returns a table without rows.
Table make_table(const TableSchema& schema, std::vector<View> views = {});
/// Returns null if `report` lacks the table.
const Table* find_table(const Report& report, const TableSchema& schema);

/// Returns the element of `devices` (`Report::devices`) that has `label`, or null.
const Record* find_device(std::span<const Record> devices, std::string_view label);
inline bool is_numa_node(const Record& device) { return device.get(device_keys::kind) == "node"; }

/// Maps the identifiers in results, which never change, to the terms shown in text and HTML: "node 0" to
/// "NUMA 0", and "host to GPU, DMA" to "H2D pinned (copy engine)".
using DisplayNames = std::map<std::string, std::string, std::less<>>;

/// `devices` is `Report::devices`.
DisplayNames make_display_names(std::span<const Record> devices);
/// Returns `identifier` itself if `names` has no entry for it.
std::string get_display_name(const DisplayNames& names, std::string_view identifier);

/// Returns `Status::ok` for a row without a status, which describes hardware.
Status get_row_status(const Record& row);
/// Whether `row` was skipped only because the run was a dry run.
bool is_dry_run_row(const Record& row);

}  // namespace ferry
