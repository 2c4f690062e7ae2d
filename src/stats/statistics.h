#pragma once

#include <cstddef>
#include <vector>

namespace ferry {

struct SampleStatistics {
    std::size_t count = 0;
    double median = 0;
    double mean = 0;
    double min = 0;
    double max = 0;
    double deviation = 0;  ///< the population's standard deviation
    /// The median absolute deviation, scaled to estimate a standard deviation, as a fraction of the median.
    double relative_mad = 0;
    /// The standard error of the median, as a fraction of the median.
    double uncertainty = 0;

    [[nodiscard]] bool is_stable() const { return count >= 3 && uncertainty <= 0.01; }
    [[nodiscard]] bool is_noisy() const { return uncertainty > 0.02; }
};

/// Returns all zeros if `samples` is empty.
SampleStatistics compute_statistics(std::vector<double> samples);

}  // namespace ferry
