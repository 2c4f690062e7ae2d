#pragma once

#include "backends/backend.h"

namespace ferry::gpu {

/// Starts the driver and lists its GPUs. The calling thread's current GPU is unchanged.
DiscoveryResult discover_gpus(const MachineOptions& options, const Machine& host);

}  // namespace ferry::gpu
