#include "stats/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ferry {
namespace {

// For normal data: the standard deviation over the median absolute deviation, and the standard error of a
// median over that of a mean.
constexpr double deviation_per_mad = 1.4826;
constexpr double median_inefficiency = 1.2533;

double sort_for_median(std::vector<double>& values) {
    std::ranges::sort(values);
    return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

}  // namespace

SampleStatistics compute_statistics(std::vector<double> samples) {
    if (samples.empty()) return {};
    const auto count = static_cast<double>(samples.size());
    SampleStatistics statistics{.count = samples.size(), .median = sort_for_median(samples)};
    statistics.min = samples.front();
    statistics.max = samples.back();
    statistics.mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;

    double squared_deviations = 0;
    for (double& sample : samples) {
        squared_deviations += (sample - statistics.mean) * (sample - statistics.mean);
        sample = std::abs(sample - statistics.median);
    }
    statistics.deviation = std::sqrt(squared_deviations / count);
    if (statistics.median <= 0) return statistics;

    statistics.relative_mad = deviation_per_mad * sort_for_median(samples) / statistics.median;
    // With fewer than 5 samples, two can agree by chance, so the full range is used.
    statistics.uncertainty = statistics.count < 5
                                 ? (statistics.max - statistics.min) / 2 / statistics.median
                                 : median_inefficiency * statistics.relative_mad / std::sqrt(count);
    return statistics;
}

}  // namespace ferry
