// A kernel reads the same data from pinned, pageable and managed host memory.

#include <cstring>

#include "backends/gpu/effects/launch.h"

namespace ferry::gpu::effects {

Experiment make_host_memory_experiment(const SharedBenchmarkContext& context) {
    static constexpr double max_size = 64 * mib;
    const SharedWords device = context->allocate_words(MemoryKind::device, max_size);
    const auto allocate_filled = [&](MemoryKind kind) {
        SharedWords words = context->allocate_words(kind, max_size);
        std::iota(words.get(), words.get() + static_cast<std::size_t>(max_size / 4), 1U);
        return words;
    };
    const SharedWords pinned = allocate_filled(MemoryKind::pinned);
    const SharedWords pageable = allocate_filled(MemoryKind::pageable);
    const SharedWords managed = allocate_filled(MemoryKind::managed);

    const auto make_copy_cost = [context, device](const SharedWords& host) -> CostFunction {
        return [context, device, host](double size) {
            const auto count = static_cast<std::size_t>(size / 4);
            const auto reset = [&] { fill_sequence(*context, device.get(), count, 0); };
            return context->time_on_host(sum_series(1, 1, count), reset, [&] {
                enqueue_memcpy(device.get(), host.get(), 4 * count, context->stream, GPU(MemcpyHostToDevice));
                add_to_total(*context, device.get(), count);
            }) / size;
        };
    };
    const auto measure_fault_cost = [context, managed](double size) {
        const auto count = static_cast<std::size_t>(size / 4);
        return context->time_on_host(
                   sum_series(1, 1, count), [&] { context->migrate_to_host(managed.get(), size); },
                   [&] { add_to_total(*context, managed.get(), count); }) /
               size;
    };
    // The prediction is a single-threaded memcpy into pinned memory, which overlaps the DMA.
    const CostFunction pinned_cost = make_copy_cost(pinned);
    const auto predict_staged_cost = [=](double size, const CostFunction&) {
        const auto copy = [&] { std::memcpy(pinned.get(), pageable.get(), static_cast<std::size_t>(size)); };
        return std::max(1.0, context->time_on_host(0, [] {}, copy) / size / pinned_cost(max_size));
    };
    return {{"size", mib, max_size, true},
            {{"pinned", {max_size}, pinned_cost, make_constant_prediction(std::nullopt)},
             {"pageable", {max_size}, make_copy_cost(pageable), predict_staged_cost},
             {"managed", {max_size}, measure_fault_cost, make_constant_prediction(std::nullopt)}},
            "DMA reads pinned memory directly. One CPU thread first copies pageable memory into the driver's "
            "pinned buffers, so the prediction is the bandwidth of memcpy. Managed memory migrates on the "
            "kernel's page faults; there is no prediction for it.",
            "Pin buffers once and reuse them. Prefetch managed memory before the kernel needs it.",
            "The driver's own copy uses small buffers, and need not match the C library's memcpy."};
}

}  // namespace ferry::gpu::effects
