#include "platform/pci_names.h"

extern "C" {
#include <pci/pci.h>
}

#include <array>
#include <cstring>
#include <stdexcept>

namespace ferry {
namespace {

// Replaces libpci's handlers, which print and call exit().
// NOLINTNEXTLINE(cert-dcl50-cpp,modernize-avoid-variadic-functions): libpci defines the signature
__attribute__((noreturn)) void throw_libpci_error(char* /*format*/, ...) {
    throw std::runtime_error("libpci");
}

}  // namespace

PciNameDatabase::PciNameDatabase(const Path& file, const char* library_name) : library_(library_name) {
    auto* const allocate = library_.find_function<decltype(pci_alloc)>("pci_alloc");
    if (allocate == nullptr) return;
    access_ = {allocate(), library_.find_function<decltype(pci_cleanup)>("pci_cleanup")};
    access_->warning = access_->error = throw_libpci_error;
    access_->id_lookup_mode = PCI_LOOKUP_NO_HWDB | PCI_LOOKUP_NO_NUMBERS;  // excludes DNS and its cache
    auto* const set_path = library_.find_function<decltype(pci_set_name_list_path)>("pci_set_name_list_path");
    if (!file.empty()) set_path(access_.get(), strdup(file.c_str()), /*to_be_freed=*/1);
    try {
        library_.find_function<decltype(pci_load_name_list)>("pci_load_name_list")(access_.get());
    } catch (const std::runtime_error&) {
        access_.reset();
    }
}

std::string PciNameDatabase::get_name(const PciNode& node) const {
    if (!access_) return format_pci_id(node);
    const auto look_up_name = [&](int category) -> std::string {
        std::array<char, 256> buffer{};
        const char* name = library_.find_function<decltype(pci_lookup_name)>("pci_lookup_name")(
            access_.get(), buffer.data(), buffer.size(), category, static_cast<int>(node.vendor_id),
            static_cast<int>(node.device_id));
        return name == nullptr ? "" : name;
    };
    std::string vendor = look_up_name(PCI_LOOKUP_VENDOR);
    // A long name can end with a short one, as in "Advanced Micro Devices, Inc. [AMD/ATI]".
    if (vendor.ends_with(']')) vendor = vendor.substr(0, vendor.size() - 1).substr(vendor.rfind('[') + 1);
    const std::string device = look_up_name(PCI_LOOKUP_DEVICE);
    return (vendor.empty() ? "" : vendor + ' ') + (device.empty() ? format_pci_id(node) : device);
}

}  // namespace ferry
