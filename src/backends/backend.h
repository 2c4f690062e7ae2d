// What a back end implements and uses to be discovered. It depends on no back end.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backends/device_selector.h"
#include "core/machine.h"
#include "core/version.h"

namespace ferry {

/// The value of `Machine::simulation` in a QEMU guest with an emulated card.
inline constexpr const char* emulated_device = "a PCI device that QEMU emulates";

/// The devices that a back end found, or the reason why it found none.
struct DiscoveryResult {
    Devices devices{};
    Record properties{};                   ///< for `Machine::properties`, if the devices are the accelerators
    std::optional<std::string> failure{};  ///< unset if there is no such device
    std::string failure_hint{};
    std::vector<std::string> addresses{};  ///< of every GPU that the runtime lists, selected or not
    PinnedAllocator pinned_allocator{};    ///< if the driver cannot pin the host's own pages
    std::string simulation{};              ///< for `Machine::simulation`, if the devices are emulated
};

struct Backend {
    std::string_view ferry_version = version;  ///< must stay first: modules of other versions are rejected
    std::string_view name{};
    DeviceKind kind = DeviceKind::gpu;
    /// `host` has the NUMA nodes, the session and `accelerator_kind`. Throws Error if `options` are invalid.
    DiscoveryResult (*discover_devices)(const MachineOptions& options, const Machine& host) = nullptr;
};

}  // namespace ferry

/// The only symbol that the module libferry_NAME.so exports.
extern "C" [[gnu::visibility("default")]] const ferry::Backend* ferry_get_backend();
