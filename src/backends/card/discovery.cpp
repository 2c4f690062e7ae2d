#include <fmt/format.h>
#include <fmt/ranges.h>

#include "backends/card/device.h"
#include "backends/card/pci_access.h"
#include "backends/card_options.h"
#include "core/record_keys.h"
#include "core/strings.h"

namespace ferry::card {
namespace {

Error make_binding_error(const PciFunction& function) {
    const std::string driver = function.get_driver();
    const std::string& address = function.get_address();
    std::string hint = fmt::format(
        "to bind it to VFIO, run as root: modprobe vfio-pci; echo vfio-pci > "
        "/sys/bus/pci/devices/{0}/driver_override; {1}echo {0} > /sys/bus/pci/drivers_probe",
        address, driver.empty() ? "" : function.get_unbind_command() + "; ");
    if (function.get_iommu_group().empty())
        hint = "VFIO requires an IOMMU: enable it in the BIOS, and on Intel CPUs boot with intel_iommu=on";
    if (!driver.empty())
        return {ErrorCode::unavailable, address + " is in use by the driver " + driver, hint};
    return {ErrorCode::unavailable, address + " has no driver",
            "for an XDMA design, load Xilinx's xdma; otherwise " + hint};
}

std::unique_ptr<DmaDriver> open_driver(const PciFunction& function, const std::optional<Profile>& profile,
                                       const DriverConfig& config) {
    const std::string driver_name = function.get_driver();
    if (driver_name == "xdma" && !profile) return open_xdma_driver(function, config);
    if (driver_name != "vfio-pci") throw make_binding_error(function);
    if (profile) return open_vfio_driver(function, *profile, config);
    throw Error(ErrorCode::bad_input,
                function.get_address() + " is bound to vfio-pci, which requires a profile of its registers",
                fmt::format("set option 'profile' to a file, or to one of {}",
                            fmt::join(list_builtin_profiles(), ", ")));
}

}  // namespace

WritePermission parse_write_permission(std::string_view text) {
    if (to_lowercase(text) == "stream") return {.allows_stream = true};
    if (const auto parts = split_string(text, '+'); parts.size() == 2) {
        const WritePermission permission{{parse_address(trim_whitespace(parts[0]))},
                                         {parse_address(trim_whitespace(parts[1]))}};
        if (permission.size > Bytes{}) return permission;
    }
    throw Error(ErrorCode::bad_input, quote(text) + " is not a valid range",
                "write START+SIZE with a positive size, such as 0+2M or 0x40000+0x800");
}

std::string format_range(Range range) {
    return fmt::format("{:#x}+{}", range.offset.count, range.size.count);
}

DiscoveryResult discover_cards(const MachineOptions& options, const Machine& host) {
    const std::string& name = options.device.card_name;
    const auto profile =
        options.card.profile.empty() ? std::nullopt : std::optional(load_profile(options.card.profile));
    const PciFunction function(name.starts_with("xdma") ? find_xdma_address(name) : name);
    function.check_present();
    DeviceInfo info{.pci_address = function.get_address(),
                    .nearest_node = find_nearest_node_index(function.get_address(), host)};
    info.details.set(TextKey{"ids"}, function.get_ids()).set(FlagKey{"emulated"}, function.is_emulated());
    auto driver = open_driver(function, profile, {host.session, options.timeout});
    return {.devices = {make_device(std::move(driver), std::move(info), options.card.write, host)},
            .simulation = function.is_emulated() ? emulated_device : ""};
}

}  // namespace ferry::card
