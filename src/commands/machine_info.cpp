#include "commands/machine_info.h"

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <ctime>

#include "core/containers.h"
#include "core/record_keys.h"
#include "core/strings.h"
#include "core/version.h"
#include "topology/expected_bandwidth.h"

namespace ferry {
namespace {

const char* get_processor_noun(DeviceKind kind) {
    if (kind == DeviceKind::node) return "CPU";
    return kind == DeviceKind::gpu ? "SM" : "compute unit";
}

Record make_device_record(const Device& device, const Machine& machine) {
    const DeviceInfo& info = device.get_info();
    Record record;
    record.set(device_keys::kind, to_string(info.label_kind.value_or(info.kind)))
        .set(device_keys::index, info.index)
        .set(device_keys::label, get_label(info))
        .set(device_keys::physical_index, info.physical_index)
        .set(device_keys::name, info.name)
        .set(CountKey{"processors"}, info.processor_count)
        .set(SizeKey{"memory_bytes"}, info.memory_size)
        .set(SizeKey{"cache_bytes"}, info.cache_size)
        .set(RateKey{"memory_peak_bytes_per_s"}, info.peak_memory_bandwidth);
    std::string description = fmt::format(
        "{}, {}, {}", info.name,
        format_count(static_cast<std::size_t>(info.processor_count), get_processor_noun(info.kind)),
        to_string(info.memory_size));
    if (info.card_mode) description = info.name;
    if (info.kind != DeviceKind::node) {
        const Link link = device.get_link(machine.get_node(info.nearest_node.value_or(0)));
        record.set(device_keys::pci_address, info.pci_address)
            .set(device_keys::aliased, info.is_aliased)
            .set(CountKey{"nearest_node"}, info.nearest_node)
            .set(CountKey{"dma_engines"}, info.dma_engine_count)
            .set(TextKey{"link"}, to_string(link));
        if (const auto expected = compute_expected_link_bandwidth(link, TrafficType::dma))
            record.set(RateKey{"link_bytes_per_s"}, expected->rate);
        if (link.current_pcie) record.set(TextKey{"link_now"}, to_string(*link.current_pcie));
        if (link.kind != LinkKind::unknown) description += ", " + to_string(link);
        // An idle link lowers its speed, so only a reduced width indicates a fault.
        if (link.current_pcie && link.max_pcie && link.current_pcie->width < link.max_pcie->width) {
            record.set(CountKey{"link_width"}, link.current_pcie->width)
                .set(CountKey{"max_link_width"}, link.max_pcie->width);
            description +=
                fmt::format(", trained at x{} of x{}", link.current_pcie->width, link.max_pcie->width);
        }
        if (info.is_aliased) description += fmt::format(", ALIASES of device {}", info.physical_index);
    }
    for (const auto& [key, value] : info.details.fields()) record.put(key, value);
    return record.set(device_keys::description, description)
        .set(device_keys::label_index, info.label_index.value_or(info.index));
}

}  // namespace

void add_machine_info(const Machine& machine, Report& report) {
    report.machine = machine.properties;
    report.machine.set(machine_keys::simulated, !machine.simulation.empty());
    if (!machine.simulation.empty()) report.machine.set(machine_keys::simulation, machine.simulation);
    report.machine.set(machine_keys::ferry_version, version)
        .set(machine_keys::time, fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr))));
    if (const GpuExclusion& exclusion = machine.gpu_exclusion; !exclusion.addresses.empty()) {
        report.machine
            .set(machine_keys::excluded_gpus, fmt::format("{}", fmt::join(exclusion.addresses, ",")))
            .set(machine_keys::excluded_by, exclusion.reason);
    } else if (exclusion.is_explicit && machine.get_accelerator_count() > 0) {
        const auto indices = to_vector(machine.get_accelerators(), [](const Device* device) {
            return device->get_info().physical_index;
        });
        report.settings.set(TextKey{"gpus"}, fmt::format("{}", fmt::join(indices, ",")));
    }
    report.findings.insert(report.findings.begin(), machine.findings.begin(), machine.findings.end());
    for (const auto& device : machine.get_all_devices())
        report.devices.push_back(make_device_record(*device, machine));
}

}  // namespace ferry
