#pragma once

#include <vector>

#include "ferry/options/measurement.h"

namespace ferry {

struct RunOptions {
    std::vector<Bytes> sizes{64_MiB};  ///< a test with an unsized transfer runs once with each
    MeasurementOptions measurement{};
};

}  // namespace ferry
