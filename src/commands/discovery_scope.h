// The devices that each command needs. No other driver is started.

#pragma once

#include "backends/registry.h"
#include "ferry/options/effects.h"
#include "ferry/options/window.h"

namespace ferry {

/// For `check`, `run` and the presets, where the selected devices are the accelerators that plans index.
DiscoveryScope get_transfer_scope(const DeviceSelector& device);
/// For the same commands: returns `options` with `device.index` as the only element of `gpus`. Throws Error.
MachineOptions restrict_to_device(MachineOptions options);

/// These commands select their device from the whole machine.
DiscoveryScope get_latency_scope(const DeviceSelector& device);
DiscoveryScope get_stream_scope(const DeviceSelector& device);
DiscoveryScope get_effects_scope(const EffectsOptions& options);
DiscoveryScope get_window_scope(const WindowOptions& options);

}  // namespace ferry
