#pragma once

#include <optional>

#include "ferry/units.h"

namespace ferry {

/// Controls how the results of several hosts are merged into one fleet report.
struct MergeOptions {
    /// The minimum shortfall from the median that counts, as a fraction. The default depends on the metric's
    /// bottleneck and on the host count.
    std::optional<double> threshold{};
    /// Whether hosts differ by design, so that fewer devices or a faster minority indicate no fault.
    bool is_mixed = false;
    /// A result that is this much older than the median result is stale. The default is 7 days.
    std::optional<Seconds> max_age{};
};

}  // namespace ferry
