#pragma once

#include "analysis/fleet/verdicts.h"

namespace ferry::fleet {

/// Returns one report of all hosts. Requires at least one result, and HostResults::consolidate.
Report make_fleet_report(const HostResults& fleet, const MergeOptions& options);

/// Returns the finding for a verdict whose cause is not `none`.
Finding make_verdict_finding(const ResultVerdict& verdict);

/// Sets the findings and the summary of `report`. They cover every host that is not good, but describe only
/// the worst ones individually.
void summarize_fleet(const HostResults& fleet, const FleetAnalysis& analysis, Report& report);

}  // namespace ferry::fleet
