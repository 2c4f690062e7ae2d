#pragma once

#include <functional>

namespace ferry {

/// Returns false if `access_memory` raised SIGBUS. siglongjmp then skips its destructors.
[[nodiscard]] bool run_with_sigbus_guard(const std::function<void()>& access_memory);

}  // namespace ferry
