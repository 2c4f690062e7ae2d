#pragma once

#include <set>
#include <string>
#include <vector>

#include "backends/backend.h"

namespace ferry {

/// The devices that a command needs besides the NUMA nodes. No other driver is started.
struct DiscoveryScope {
    std::set<DeviceKind> kinds{DeviceKind::gpu};  ///< a card is the one in `MachineOptions::device`
    /// What plans index, and what `MachineOptions::gpus` selects from. Another kind than `gpu` must exist.
    DeviceKind accelerator_kind = DeviceKind::gpu;
    /// The command uses one GPU that the user named, so that the state of the others does not matter.
    bool uses_single_gpu = false;

    bool operator==(const DiscoveryScope&) const = default;
};

/// Throws Error if `options` name a device that does not exist.
Machine open_machine(const MachineOptions& options = {}, const DiscoveryScope& scope = {},
                     std::shared_ptr<SessionState> session = std::make_shared<SessionState>());

/// Returns the valid values of `MachineOptions::simulation`.
std::vector<std::string> list_simulation_names();

/// Returns the number of GPUs that `open_machine` is likely to find, without starting their driver.
int estimate_gpu_count(const MachineOptions& options);

/// Runs the discovery of libferry_`name`.so. The HIP and OpenCL back ends are modules, so that ferry starts
/// where their libraries are not installed.
DiscoveryResult discover_module_devices(const std::string& name, const MachineOptions& options,
                                        const Machine& host);

}  // namespace ferry
