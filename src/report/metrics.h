#pragma once

#include "report/path_kind.h"
#include "report/schema.h"

namespace ferry {

/// The value of a column whose role is `metric`.
struct Metric {
    std::string_view key;
    Unit unit;
    double value;
    double noise;           ///< as a fraction of `value`
    bool is_tail = false;   ///< as in `MetricSpec`
    double peak_ratio = 1;  ///< the rate of the fastest sample over the median rate

    [[nodiscard]] bool is_higher_better() const { return unit != Unit::seconds && unit != Unit::nanoseconds; }
    [[nodiscard]] double get_base_unit_value() const {
        return unit == Unit::nanoseconds ? value / 1e9 : value;
    }
    /// Returns the text that follows the name of a series to name this metric; empty for the main rate.
    [[nodiscard]] std::string get_name_suffix() const;
};

/// The metrics of one row, with the labels that identify the same row in another run.
struct MetricSeries {
    std::string_view table;
    std::vector<std::pair<std::string, std::string>> labels{};  ///< unique within `table`
    Status status = Status::ok;
    std::vector<Metric> metrics{};
    Bottleneck bottleneck = Bottleneck::host;
    std::optional<PathKind> path_kind{};
    bool in_cache = false;
    std::optional<Bytes> size{};  ///< of one transfer

    /// Joins the label values. Without `names`, the result is stable across releases.
    [[nodiscard]] std::string get_name(const DisplayNames& names = {}) const;
};

/// Returns `row` as a series, without the labels that depend on other rows. `devices` is `Report::devices`.
MetricSeries make_series(const TableSchema& schema, const Record& row, std::span<const Record> devices = {});
/// Returns a series for each row of each table that has metrics and is not derived.
std::vector<MetricSeries> list_series(const Report& report);
/// As `list_series`, without skipped rows and without the report's comparison with a baseline.
std::vector<MetricSeries> list_measured_series(const Report& report);

/// Whether the working sets of two measurements of a series are similar enough to compare their rates.
bool have_similar_working_sets(const MetricSeries& lhs, const MetricSeries& rhs);
/// Whether the table `table_id` only repeats the results of the table `main_table_id`.
bool is_derived_table(std::string_view table_id, std::string_view main_table_id);

/// Returns the name of `row` for messages.
std::string get_row_name(const Table& table, const Record& row, const DisplayNames& names = {});

std::string to_string(const Value& value);
/// Returns an empty string if `row` lacks `key`.
std::string format_field(const Record& row, std::string_view key);

}  // namespace ferry
