// The time of a copy is a fixed latency plus a time per byte.

#include "backends/gpu/effects/launch.h"

namespace ferry::gpu::effects {

Experiment make_transfer_size_experiment(const SharedBenchmarkContext& context) {
    static constexpr double min_size = 256;
    static constexpr double max_size = 64 * mib;
    const SharedWords host = context->allocate_words(MemoryKind::pinned, max_size);
    const SharedWords device = context->allocate_words(MemoryKind::device, max_size);
    std::iota(host.get(), host.get() + static_cast<std::size_t>(max_size / 4), 1U);

    const auto measure_cost = [context, host, device](double size) {
        const auto count = static_cast<std::size_t>(size / 4);
        const auto enqueue_copy = [&] {
            enqueue_memcpy(device.get(), host.get(), 4 * count, context->stream, GPU(MemcpyHostToDevice));
        };
        const double time =
            context->time_on_host(0, [&] { fill_sequence(*context, device.get(), count, 0); }, enqueue_copy);
        // The sum is verified separately, so that it is not timed with the copy.
        context->time_on_device(sum_series(1, 1, count),
                                [&] { add_to_total(*context, device.get(), count); });
        return time;
    };
    const auto predict = [rate = context->limits.link_rate](double size, const CostFunction& measured) {
        return rate == 0 || size == min_size
                   ? std::nullopt
                   : std::optional(1 + (size - min_size) / rate / measured(min_size));
    };
    const auto make_note = [](const CostFunction& measured) {
        const double half_rate_size =
            measured(min_size) * max_size / (measured(max_size) - measured(min_size));
        return "The fixed latency is " + std::to_string(std::lround(1e6 * measured(min_size))) +
               " us, so a copy reaches half the peak bandwidth at about " +
               std::to_string(std::lround(half_rate_size / kib)) + " KiB.";
    };
    return {{"size", 4, max_size, true},
            {{"copy and wait", make_geometric_sequence(min_size, max_size, 4), measure_cost, predict}},
            "An H2D copy has a fixed latency for launch and completion, plus its size divided by the link "
            "bandwidth. The model takes the latency from the smallest copy, and the bandwidth from the link.",
            "Batch small copies into large ones, or let a persistent kernel read them; ferry latency "
            "compares the methods.",
            "The driver inlines small copies in its command stream, with lower latency and lower bandwidth. "
            "Other traffic may also share the link.",
            make_note};
}

}  // namespace ferry::gpu::effects
