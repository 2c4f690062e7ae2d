#include "stats/sample_accumulator.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace ferry {
namespace {

/// A bucket's key is a double's exponent and the first 10 of its 52 mantissa bits.
constexpr unsigned bucket_shift = 42;

std::uint64_t compute_bucket_key(double sample) {
    return std::bit_cast<std::uint64_t>(std::max(0.0, sample)) >> bucket_shift;
}

/// Values must be added in ascending order.
void add_to_bins(std::vector<HistogramBin>& bins, double value, std::size_t count) {
    constexpr double bins_per_octave = 8;
    if (bins.empty() || value >= bins.back().upper_bound) {
        const double index = std::floor(bins_per_octave * std::log2(std::max(1.0, value)));
        bins.push_back({std::exp2(index / bins_per_octave), std::exp2((index + 1) / bins_per_octave)});
    }
    bins.back().count += count;
}

}  // namespace

void SampleAccumulator::add(double sample) {
    min_ = count_ == 0 ? sample : std::min(min_, sample);
    max_ = count_ == 0 ? sample : std::max(max_, sample);
    // Welford's update, which loses no precision to a large sum.
    const double offset = sample - mean_;
    mean_ += offset / static_cast<double>(++count_);
    squared_deviations_ += offset * (sample - mean_);
    if (is_exact()) return exact_samples_.push_back(sample);
    for (const double earlier : std::exchange(exact_samples_, {}))
        ++bucket_counts_[compute_bucket_key(earlier)];
    ++bucket_counts_[compute_bucket_key(sample)];
}

std::vector<double> SampleAccumulator::sort_exact_samples() const {
    std::vector<double> sorted = exact_samples_;
    std::ranges::sort(sorted);
    return sorted;
}

double SampleAccumulator::get_bucket_value(std::uint64_t key) const {
    const std::uint64_t midpoint = (2 * key + 1) << (bucket_shift - 1);
    return std::clamp(std::bit_cast<double>(midpoint), min_, max_);
}

std::vector<double> SampleAccumulator::find_ranks(std::span<const std::size_t> ranks) const {
    std::vector<double> values;
    std::size_t cumulative_count = 0;
    for (const auto& [key, count] : bucket_counts_) {
        cumulative_count += count;
        while (values.size() < ranks.size() && ranks[values.size()] <= cumulative_count)
            values.push_back(get_bucket_value(key));
    }
    return values;
}

SampleStatistics SampleAccumulator::summarize() const {
    if (is_exact()) return compute_statistics(exact_samples_);
    // Evenly spaced quantiles have the same median and MAD as the full distribution.
    constexpr std::size_t quantile_count = 4095;
    std::vector<std::size_t> ranks(quantile_count);
    for (std::size_t index = 0; index < quantile_count; ++index)
        ranks[index] = count_ * (index + 1) / (quantile_count + 1);
    SampleStatistics statistics = compute_statistics(find_ranks(ranks));
    const auto count = static_cast<double>(count_);
    statistics.count = count_;
    statistics.mean = mean_;
    statistics.min = min_;
    statistics.max = max_;
    statistics.deviation = std::sqrt(squared_deviations_ / count);
    statistics.uncertainty *= std::sqrt(static_cast<double>(quantile_count) / count);
    return statistics;
}

std::optional<double> SampleAccumulator::compute_percentile(double fraction) const {
    // 0.999 times 2000 must not be rounded up to 1999.
    const auto rank = static_cast<std::size_t>(std::ceil(fraction * static_cast<double>(count_) - 1e-6));
    if (rank == 0 || rank + 2 > count_) return std::nullopt;
    return is_exact() ? sort_exact_samples()[rank - 1] : find_ranks({&rank, 1}).front();
}

std::vector<HistogramBin> SampleAccumulator::compute_bins() const {
    std::vector<HistogramBin> bins;
    for (const double value : sort_exact_samples()) add_to_bins(bins, value, 1);
    for (const auto& [key, count] : bucket_counts_) add_to_bins(bins, get_bucket_value(key), count);
    return bins;
}

}  // namespace ferry
