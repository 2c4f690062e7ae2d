#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ferry/report.h"

/// The devices of a host, and which of them it lacks in comparison with other hosts.
namespace ferry::fleet {

struct DeviceEntry {
    bool is_accelerator = false;  ///< false for a NUMA node
    std::string pci_address{};
    std::int64_t physical_index = 0;
    std::string name{};

    auto operator<=>(const DeviceEntry&) const = default;
};

/// Sorted.
using DeviceList = std::vector<DeviceEntry>;

DeviceList make_device_list(const Report& report);
/// Returns every device that either list contains, once.
DeviceList unite_devices(const DeviceList& lhs, const DeviceList& rhs);
/// Returns text such as "2 x EPYC 9654, 8 x H100".
std::string describe_hardware(const DeviceList& devices);

struct HostInventory {
    std::string host;
    DeviceList devices;
};

struct MissingDevices {
    std::string summary;  ///< such as "GPU 7 is missing"
    std::string details;
};

/// Returns, for each of `hosts`, the devices that it lacks and an otherwise equal host has.
std::vector<std::optional<MissingDevices>> find_missing_devices(std::span<const HostInventory> hosts);

}  // namespace ferry::fleet
