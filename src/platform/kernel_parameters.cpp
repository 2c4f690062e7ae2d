#include "platform/kernel_parameters.h"

#include <algorithm>
#include <array>
#include <vector>

namespace ferry {
namespace {

constexpr std::string_view kernel_whitespace = " \t\n\v\f\r\xA0";

/// A module's name covers its parameters too, such as iommu.passthrough.
constexpr auto relevant_parameters = std::to_array<std::string_view>(
    {// address translation and bounce buffers
     "iommu", "intel_iommu", "amd_iommu", "amd_iommu_intr", "intremap", "arm_smmu", "arm_smmu_v3",
     "vfio_iommu_type1", "swiotlb", "mem_encrypt", "cma",
     // PCI Express
     "pci", "pcie_aspm", "pcie_ports", "pcie_port_pm", "pcie_pme", "pcie_acs_override",
     // page size and placement
     "hugepages", "hugepagesz", "default_hugepagesz", "transparent_hugepage", "hugetlb_cma", "numa",
     "numa_balancing"});

/// Splits as the kernel's next_arg does: at whitespace outside double quotes, which are removed.
std::vector<std::string> split_parameters(std::string_view command_line) {
    std::vector<std::string> parameters(1);
    bool is_quoted = false;
    for (const char character : command_line) {
        if (character == '"')
            is_quoted = !is_quoted;
        else if (!is_quoted && kernel_whitespace.contains(character))
            parameters.emplace_back();
        else
            parameters.back() += character;
    }
    return parameters;
}

bool is_relevant(const std::string& parameter) {
    std::string name = parameter.substr(0, parameter.find_first_of(".="));
    std::ranges::replace(name, '-', '_');
    // No valid value has whitespace: a stray quote has joined other parameters to this one.
    return std::ranges::contains(relevant_parameters, name) &&
           parameter.find_first_of(kernel_whitespace) == std::string::npos;
}

}  // namespace

std::string filter_kernel_parameters(std::string_view command_line) {
    std::string filtered;
    for (const std::string& parameter : split_parameters(command_line)) {
        if (parameter == "--") break;  // the rest is for init
        if (is_relevant(parameter)) filtered += (filtered.empty() ? "" : " ") + parameter;
    }
    return filtered;
}

}  // namespace ferry
