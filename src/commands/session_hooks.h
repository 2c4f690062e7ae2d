#pragma once

#include "backends/registry.h"

namespace ferry {

/// The dependencies of a Session that ferry's programs and tests inject.
struct SessionHooks {
    std::shared_ptr<SessionState> state = std::make_shared<SessionState>();
    std::function<decltype(open_machine)> open_devices = open_machine;
};

}  // namespace ferry
