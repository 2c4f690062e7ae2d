#pragma once

#include <optional>
#include <span>
#include <string>

#include "ferry/options/fleet.h"
#include "ferry/report.h"

namespace ferry {

/// As `merge_reports`, for saved results, which are read concurrently and not kept in memory. Returns nullopt
/// if they come from too few hosts to be a fleet.
std::optional<Report> merge_result_files(std::span<const std::string> files, const MergeOptions& options);

}  // namespace ferry
