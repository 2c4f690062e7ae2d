#pragma once

#include <span>

#include "ferry/options/compare.h"

namespace ferry {

/// Throws Error for a value out of range.
void validate_options(const CompareOptions& options);

/// Throws Error if only one of `saved` and the run `name` is simulated.
void check_same_simulation_mode(const SavedReport& saved, const std::string& name, bool is_simulated);

/// Whether both results are of one command, both real or both simulated, and have a row in common.
bool can_compare(const SavedReport& baseline, const SavedReport& candidate);

/// Compares each of `candidates` with the runs of `baseline`. Throws Error if a pair cannot be compared.
Report run_compare(std::span<const SavedReport> baseline, std::span<const SavedReport> candidates,
                   const CompareOptions& options = {});

}  // namespace ferry
