#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "stats/statistics.h"

namespace ferry {

struct HistogramBin {
    double lower_bound = 0;
    double upper_bound = 0;
    std::size_t count = 0;
};

/// Statistics of any number of non-negative samples, in bounded memory. Count, minimum, maximum, mean and
/// deviation are always exact. Percentiles are exact up to `max_exact_count` samples, then within 0.05%.
class SampleAccumulator {
public:
    static constexpr std::size_t max_exact_count = 65536;

    void add(double sample);

    [[nodiscard]] std::size_t get_count() const { return count_; }
    [[nodiscard]] SampleStatistics summarize() const;
    /// Returns the smallest value that `fraction` of the samples do not exceed; nullopt unless two are
    /// greater.
    [[nodiscard]] std::optional<double> compute_percentile(double fraction) const;
    /// Returns the non-empty bins, with eight to an octave. Values below 1 count as 1.
    [[nodiscard]] std::vector<HistogramBin> compute_bins() const;

private:
    [[nodiscard]] bool is_exact() const { return count_ <= max_exact_count; }
    [[nodiscard]] std::vector<double> sort_exact_samples() const;
    [[nodiscard]] double get_bucket_value(std::uint64_t key) const;
    /// `ranks` ascend, and count from 1.
    [[nodiscard]] std::vector<double> find_ranks(std::span<const std::size_t> ranks) const;

    std::size_t count_ = 0;
    double min_ = 0;
    double max_ = 0;
    double mean_ = 0;
    double squared_deviations_ = 0;
    std::vector<double> exact_samples_;
    std::map<std::uint64_t, std::size_t> bucket_counts_;
};

}  // namespace ferry
