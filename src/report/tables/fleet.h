#pragma once

#include "report/schema.h"

namespace ferry::keys {
inline constexpr TextKey host{"host", "Host"};
inline constexpr FlagKey bad{"bad", "Bad"};
inline constexpr FlagKey good{"good", "Good"};
inline constexpr TextKey failure_kind{"why", "Failure"};
inline constexpr NumberKey worst_ratio{"worst_ratio", "Ratio to median", Unit::ratio};
inline constexpr TextKey worst_metric{"worst_figure", "Worst result"};
inline constexpr TextKey hardware{"hardware", "Hardware"};
inline constexpr TextKey config_differences{"odd_setup", "Config differences"};
inline constexpr CountKey measurement_count{"measurement_count", "Measurements"};
inline constexpr TextKey metric{"figure", "Metric"};
inline constexpr RateKey median_bytes_per_s{"median_bytes_per_s", "Median, GB/s"};
inline constexpr RateKey host_bytes_per_s{"own_bytes_per_s", "Result, GB/s"};
inline constexpr TimeKey host_s{"own_s", "Result"};
inline constexpr TextKey id{"id", "Id"};
inline constexpr Key<Severity> severity{"severity", "Severity"};
inline constexpr TextKey evidence{"evidence", "Evidence"};
inline constexpr TextKey hint{"remedy", "Fix"};
inline constexpr TextKey test_case{"case", "Case"};
inline constexpr TextKey from{"from", "From"};
inline constexpr TextKey to{"to", "To"};
inline constexpr CountKey round{"round", "Round"};
inline constexpr TimeKey latency_s{"latency_s", "Latency"};
inline constexpr FlagKey waived{"waived", "Waived"};
}  // namespace ferry::keys

namespace ferry::tables {
inline const TableSchema hosts{
    "hosts",
    {as_identity(keys::host), keys::status, keys::bad, keys::failure_kind, as_metric(keys::worst_ratio),
     keys::worst_metric, keys::hardware, keys::aliased, keys::config_differences, keys::reason, keys::good,
     keys::evidence, keys::measurement_count, keys::skip_cause}};
inline const TableSchema spread{
    "spread",
    {as_identity(keys::hardware), as_identity(keys::metric), keys::count,
     keys::min_bytes_per_s.with_title("Min, GB/s"), as_metric(keys::median_bytes_per_s),
     keys::max_bytes_per_s.with_title("Max, GB/s"), keys::min_s, as_metric(keys::median_s), keys::max_s,
     keys::relative_mad, as_identity(keys::aliased)}};
inline const TableSchema overview{"overview", spread.columns, TableRole::summary};
inline const TableSchema outliers{
    "outliers",
    {keys::host, keys::metric, keys::ratio.with_title("Ratio to median"), keys::host_bytes_per_s,
     keys::median_bytes_per_s, keys::host_s, keys::median_s}};
inline const TableSchema host_findings{
    "host_findings", {keys::host, keys::id, keys::severity, keys::device, keys::evidence, keys::hint}};
inline const TableSchema host_pairs{
    "host_pairs",
    {as_identity(keys::test_case), as_identity(keys::from), as_identity(keys::to), keys::round, keys::memory,
     keys::bytes, keys::status, as_metric(keys::bytes_per_s), as_metric(keys::latency_s), keys::relative_mad,
     keys::samples, keys::verified, keys::flagged, keys::waived, keys::reason, keys::skip_cause}};
}  // namespace ferry::tables
