#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ferry/options/machine.h"

namespace ferry {

struct EffectsOptions {
    std::vector<std::string> names{};  ///< such as "coalescing"; empty for all
    std::optional<double> value{};     ///< replaces the parameter sweep of the only effect in `names`
    DeviceSelector device{};
};

}  // namespace ferry
