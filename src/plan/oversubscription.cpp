#include "plan/oversubscription.h"

#include <fmt/format.h>

#include "core/strings.h"
#include "plan/format.h"

namespace ferry {
namespace {

// Queue indices for all of an engine, and for the hardware queues that the engines of a GPU share.
constexpr int no_queue = -1;
constexpr int hardware_queues = -2;
using Resource = OversubscriptionChecker::Resource;
using ResourceUsage = OversubscriptionChecker::ResourceUsage;

std::map<Resource, ResourceUsage> compute_usage(const Test& test, const Machine& machine) {
    std::map<Resource, ResourceUsage> usages;
    for (const Transfer& transfer : test.transfers) {
        const EngineId& engine = transfer.engine;
        const DeviceInfo& device = machine.resolve_device(engine).get_info();
        const auto add_usage = [&](EngineKind kind, int queue, int requested, int available) {
            const auto entry = usages.insert({{kind, device.physical_index, queue}, {&device, 0, available}});
            entry.first->second.requested += requested;
        };
        if (device.hardware_queue_count > 0)
            add_usage(EngineKind::kernel, hardware_queues, 1, device.hardware_queue_count);
        if (engine.kind != EngineKind::dma) {
            add_usage(engine.kind, no_queue, transfer.workers, device.processor_count);
            continue;
        }
        // Each channel of a card is full duplex.
        const int direction_count = device.card_mode ? 2 : 1;
        add_usage(engine.kind, no_queue, 1, direction_count * device.dma_engine_count);
        if (engine.queue) add_usage(engine.kind, *engine.queue, 1, direction_count);
    }
    return usages;
}

std::string describe_usage(const Resource& resource, const ResourceUsage& usage) {
    const auto [kind, physical_index, queue] = resource;
    if (queue == hardware_queues) {
        return fmt::format(
            "{} concurrent transfers on {} hardware queues (CUDA_DEVICE_MAX_CONNECTIONS or "
            "GPU_MAX_HW_QUEUES)",
            usage.requested, usage.available);
    }
    if (queue != no_queue) return fmt::format("{} concurrent copies on queue {}", usage.requested, queue);
    if (kind == EngineKind::dma)
        return fmt::format("{} concurrent copies on {} DMA engines", usage.requested, usage.available);
    return fmt::format(
        "{} workers of {}", usage.requested,
        format_count(static_cast<std::size_t>(usage.available), kind == EngineKind::cpu ? "CPU" : "SM"));
}

}  // namespace

void assign_default_workers(Test& test, const Machine& machine) {
    std::map<int, int> kernel_counts;
    for (const Transfer& transfer : test.transfers) {
        if (transfer.engine.kind == EngineKind::kernel)
            ++kernel_counts[machine.resolve_device(transfer.engine).get_info().physical_index];
    }
    for (Transfer& transfer : test.transfers) {
        if (transfer.workers > 0) continue;
        const DeviceInfo& gpu = machine.resolve_device(transfer.engine).get_info();
        transfer.workers = transfer.engine.kind == EngineKind::kernel
                               ? std::max(1, gpu.processor_count / kernel_counts[gpu.physical_index])
                               : 1;
    }
}

void OversubscriptionChecker::add_test(const Test& test, std::size_t test_number, const Machine& machine) {
    for (const auto& [resource, usage] : compute_usage(test, machine)) {
        if (usage.available == 0 || usage.requested <= usage.available) continue;
        ResourceUsage& entry = oversubscriptions_.try_emplace(resource, usage).first->second;
        if (entry.test_count++ == 0) entry.first_test_number = test_number;
    }
}

std::vector<Finding> OversubscriptionChecker::get_findings() const {
    std::vector<Finding> findings;
    for (const auto& [resource, usage] : oversubscriptions_) {
        std::string tests = fmt::format("test {}", usage.first_test_number);
        if (usage.test_count > 1) tests += fmt::format(" (and {} more)", usage.test_count - 1);
        findings.push_back(
            {"over-committed", Severity::warn, get_label(*usage.device),
             tests + " requests " + describe_usage(resource, usage),
             "the transfers will be serialized; request fewer, or use the test's aggregate bandwidth"});
    }
    return findings;
}

}  // namespace ferry
