#pragma once

#include <optional>

#include "ferry/report.h"

namespace ferry {

/// Gives every failure a finding, orders the findings by severity, and makes the summary name the worst one.
/// Call it once, when a command has finished.
void finalize_report(Report& report);

/// Calls `finalize_report` if an earlier release saved `report` with a failure that has no finding.
void explain_saved_failure(Report& report);

/// Adds a finding if the main table has rows that were skipped, other than for a dry run.
void add_skipped_rows_finding(Report& report, Severity severity);

/// Keeps the most severe finding of each id and device, and appends "(and N more `noun`s)" to its evidence.
void merge_repeated_findings(std::vector<Finding>& findings, const std::string& noun);

/// Returns a failure if `expected_count` is set and differs from `actual_count`.
std::optional<Finding> check_gpu_count(std::size_t actual_count, std::optional<int> expected_count);

/// Whether the run measured every device without error, so that it may replace an earlier result.
bool is_complete_result(const Report& report);

}  // namespace ferry
