#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/machine.h"
#include "ferry/options/machine.h"

namespace ferry {

/// Parses a list of numbers, ranges, PCI addresses and UUIDs, such as "0,2" or "0-3". Throws Error.
std::vector<GpuSelector> parse_gpu_list(std::string_view text);

struct GpuIdentity {
    std::string pci_address{};
    std::string uuid{};  ///< as the vendor's tools print it; empty if unknown
};

/// Returns the index in `gpus` that each of `selectors` names. Throws Error if an address or a UUID does not
/// match exactly one GPU.
std::vector<int> resolve_gpus(std::span<const GpuSelector> selectors, std::span<const GpuIdentity> gpus);

/// Calls `describe` for each physical index in `selected`, or for all if it is empty, and numbers the results
/// from 0. Repeated indices are marked as aliases. Throws Error for an index not below `present_count`.
std::vector<DeviceInfo> select_gpus(std::vector<int> selected, int present_count,
                                    const std::function<DeviceInfo(int)>& describe);

/// Parses "host", "gpu:1", "card:03:00.0" and the like. Throws Error.
DeviceSelector parse_device_selector(std::string_view text);

/// Throws Error with the code `unavailable` if `machine` has no device of `kind`.
void check_kind_present(const Machine& machine, DeviceKind kind);

/// If `selector` has no kind, returns the first accelerator, or else the first NUMA node with a CPU.
/// Throws Error if the device does not exist.
Device& select_device(const Machine& machine, const DeviceSelector& selector);

/// Returns the index of the NUMA node nearest to the function at `pci_address`, which may be empty.
std::optional<int> find_nearest_node_index(const std::string& pci_address, const Machine& host);

}  // namespace ferry
