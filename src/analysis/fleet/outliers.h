#pragma once

#include <string>
#include <vector>

#include "analysis/fleet/host_results.h"
#include "ferry/options/fleet.h"
#include "stats/statistics.h"

/// Compares the results of hosts with the same hardware.
namespace ferry::fleet {

/// With fewer samples, an outlier cannot be identified.
inline constexpr std::size_t min_group_size = 3;

struct MetricComparison {
    const MetricInfo* metric = nullptr;
    double value = 0;
    double median = 0;

    [[nodiscard]] double get_ratio() const { return metric->compute_ratio(value, median); }
};

struct HostAnalysis {
    MetricComparison worst{};                  ///< `metric` is null if nothing was compared
    std::vector<MetricComparison> outliers{};  ///< the worst first
    std::string config_differences{};          ///< from most of the group
};

struct MetricDistribution {
    const MetricInfo* metric;
    SampleStatistics statistics;
};

using ResultGroup = std::vector<const HostResult*>;

struct HardwareGroup {
    std::string hardware;
    ResultGroup results;
    std::vector<MetricDistribution> by_metric{};
    std::vector<MetricDistribution> by_path{};
};

/// Sets the distributions of `group`, and returns the analysis of each of its results.
std::vector<HostAnalysis> analyze_group(const HostResults& fleet, HardwareGroup& group,
                                        const MergeOptions& options);

}  // namespace ferry::fleet
