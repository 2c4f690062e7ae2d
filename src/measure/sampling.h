#pragma once

#include <limits>
#include <utility>

#include "ferry/options/measurement.h"
#include "stats/sample_accumulator.h"

namespace ferry {

/// Bounds on the number of samples when the options fix neither a count nor a duration.
struct SampleCountLimits {
    std::size_t min = 3;
    std::size_t max = std::numeric_limits<std::size_t>::max();
};

/// The only stopping rule: `options.sample_count`, else `options.duration`, else `options.budget` within
/// `limits`. With `is_stable`, sampling ends before the budget does.
inline bool is_sampling_done(const SamplingOptions& options, std::size_t sample_count, Seconds elapsed,
                             SampleCountLimits limits = {}, bool is_stable = false) {
    if (options.sample_count) return std::cmp_greater_equal(sample_count, *options.sample_count);
    if (options.duration) return sample_count > 0 && elapsed >= *options.duration;
    if (sample_count >= limits.max) return true;
    return sample_count >= limits.min && (is_stable || elapsed >= options.budget);
}

/// Applies the rule to `times`, which are stable once their median is certain to 1%.
inline bool is_sampling_done(const SamplingOptions& options, const SampleAccumulator& times,
                             Seconds elapsed) {
    // The test for stability sorts the samples, so it is skipped where the rule ignores it.
    const bool is_stable = !options.sample_count && !options.duration && times.summarize().is_stable();
    return is_sampling_done(options, times.get_count(), elapsed, {}, is_stable);
}

}  // namespace ferry
