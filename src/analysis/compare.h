#pragma once

#include "analysis/baseline.h"

namespace ferry {

struct ComparisonPolicy {
    RegressionRule rule{};
    /// Devices that the candidate omitted on purpose, and whose rows are therefore not missing.
    GpuExclusion exclusion{};
    std::set<std::string> unmeasured_labels{};
};

/// Returns the changes from the runs of `baseline` to each of `candidates`. Neither may be empty.
Report compare_results(std::span<const SavedReport> baseline, std::span<const SavedReport> candidates,
                       const ComparisonPolicy& policy = {});

/// Returns "a.json", or "a.json and 2 more runs".
std::string describe_baseline(std::span<const SavedReport> runs);

/// Appends a row to `setup` for each property of the machine, its devices and the settings that differs.
/// `baseline_devices` are the devices of `baseline` that `candidate` has too, with the candidate's labels.
void add_configuration_changes(const Report& baseline, std::span<const Record> baseline_devices,
                               const SavedReport& candidate, Table& setup);

}  // namespace ferry
