#pragma once

#include <memory>
#include <string>

#include "platform/pci.h"
#include "platform/shared_library.h"

struct pci_access;

namespace ferry {

/// Looks up names in the local pci.ids file with libpci, without accessing a device or the network. If the
/// library is missing, or the file is missing or corrupt, only the names are lost.
class PciNameDatabase {
public:
    /// An empty `file` selects libpci's default.
    explicit PciNameDatabase(const Path& file = {}, const char* library_name = "libpci.so.3");

    /// Returns the vendor's and the device's name, or the numeric IDs in place of an unknown device name.
    [[nodiscard]] std::string get_name(const PciNode& node) const;

private:
    SharedLibrary library_;
    std::shared_ptr<pci_access> access_;  // null without names
};

}  // namespace ferry
