#pragma once

#include "ferry/render.h"
#include "report/schema.h"

namespace ferry {

/// Returns the warnings and failures as `render_text` formats them.
std::string render_alerts(const Report& report);
/// Returns the evidence of `finding`, prefixed with its device unless `evidence_names_device` is set.
std::string describe_finding(const Finding& finding, const DisplayNames& names = {});

/// Returns the verdict and the summary on one line, marked if the run was simulated or had a fault injected.
std::string render_line(const Report& report);
/// Whether `text` has the format of `render_line`.
bool is_verdict_line(std::string_view text);

using MetricLabels = std::map<std::string, std::string>;
/// Adds `common_labels` to every series. No identity column may have the name of one of them.
std::string render_prometheus(const Report& report, const MetricLabels& common_labels);
/// Whether `text` starts as the output of `render_prometheus` does.
inline bool is_prometheus_text(std::string_view text) { return text.starts_with("# HELP ferry_"); }

/// Quotes `text` as one CSV field that a spreadsheet does not evaluate.
std::string quote_csv_field(const std::string& text);
std::string format_json_object(const DisplayNames& names);

inline constexpr Bytes max_result_size = 1_GiB;
/// As `read_report`, without columns, views and derived tables.
Report read_report_metrics(std::string_view json);
/// Whether `text` is valid JSON from another program, as opposed to a result or a corrupted one.
bool is_foreign_json(std::string_view text);

// Only these functions, which upgrade the results of earlier releases, may parse labels and messages.
/// Adds the keys that `report` lacks, and removes the kernel parameters that do not concern data movement.
void migrate_report(Report& report);
bool infer_evidence_names_device(const Finding& finding);

}  // namespace ferry
