#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ferry/options/machine.h"
#include "ferry/options/measurement.h"
#include "ferry/report.h"

namespace ferry {

struct LatencyOptions {
    DeviceSelector device{};
    std::vector<Bytes> sizes{{256}, {512}, 1_KiB, 2_KiB, 4_KiB, 8_KiB, 16_KiB};
    std::vector<std::string> paths{};  ///< prefixes of path names; empty for all
    bool load = false;                 ///< repeat each row during bidirectional bulk copies
    MeasurementOptions measurement{};
    /// Receives each batch of samples, in measurement order, with the identity keys of their row.
    std::function<void(const Record& row, std::span<const double> nanoseconds)> on_samples{};
};

}  // namespace ferry
