#pragma once

// What every effect's source includes. Only device code includes this file.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <type_traits>

#include "backends/gpu/device_code.h"
#include "backends/gpu/effects/benchmark_context.h"

namespace ferry::gpu::effects {

/// Launches `kernel` on `context.stream`, with a grid that fills the GPU.
template <typename... Parameters>
void launch_grid(const BenchmarkContext& context, void (*kernel)(Parameters...),
                 std::type_identity_t<Parameters>... arguments) {
    kernel<<<context.get_block_count(), threads_per_block, 0, context.stream>>>(arguments...);
}

}  // namespace ferry::gpu::effects
