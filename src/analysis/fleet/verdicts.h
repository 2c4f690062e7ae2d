#pragma once

#include <string>
#include <vector>

#include "analysis/fleet/outliers.h"

/// Decides whether each result shows a good host, a bad host, or neither.
namespace ferry::fleet {

inline constexpr Seconds default_max_age{7 * 24 * 3600};

/// Ordered from the most to the least severe.
enum class Cause : std::uint8_t {
    // The host is bad.
    corrupt,
    timeout,
    error,
    missing_device,
    not_measured,
    missing_metric,
    outlier,
    failed_check,
    // The result is inconclusive: the host is neither bad nor good.
    unfinished,
    failed_pair,
    excluded,
    stale,
    // The host is good.
    none,
};

constexpr bool is_bad(Cause cause) { return cause <= Cause::failed_check; }

/// Returns the value of `why`, which is also the id of the finding.
std::string_view get_cause_id(Cause cause);

struct ResultVerdict {
    const HostResult* result = nullptr;
    Cause cause = Cause::none;
    std::string evidence{};  ///< short enough for a table cell
    std::string details{};   ///< follows `evidence` in the finding
    HostAnalysis analysis{};
    Severity severity = Severity::warn;  ///< of the finding
};

struct FleetAnalysis {
    std::vector<ResultVerdict> verdicts;  ///< in the order of HostResults::results
    std::vector<HardwareGroup> groups;    ///< the largest first
    /// Whether the median result is itself older than the newest one by more than the maximum age.
    bool has_stale_majority = false;
};

/// Requires HostResults::consolidate. The analysis points into `fleet`.
FleetAnalysis analyze_fleet(const HostResults& fleet, const MergeOptions& options);

}  // namespace ferry::fleet
