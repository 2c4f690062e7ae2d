// Two threads increment separate counters, in the same cache line or in different ones.

#include <atomic>

#include "backends/host/effects/common.h"

namespace ferry::host::effects {

Experiment make_false_sharing_experiment(const HostContext& host) {
    const auto cost = [host, buffer = host.allocate_buffer(8_KiB)](double distance) {
        constexpr std::uint32_t addition_count = 200'000;
        std::uint32_t* const words = buffer->get_words();
        const std::uint64_t stride = words_in({static_cast<std::uint64_t>(distance)});
        const auto get_counter = [&](std::size_t rank) { return std::atomic_ref(words[rank * stride]); };
        std::atomic<std::uint32_t> expected_sum{0};
        get_counter(0) = get_counter(1) = 0;
        const double time = host.measure_median_time(2, [&](std::size_t rank) {
            const auto counter = get_counter(rank);
            for (std::uint32_t i = 0; i < addition_count; ++i)
                counter.fetch_add(1, std::memory_order_relaxed);
            expected_sum += addition_count;
        });
        verify_result(get_counter(0) + get_counter(1), expected_sum);
        return time / addition_count;
    };
    // Some CPUs fetch cache lines in pairs.
    const auto predict = [](double distance, const CostFunction&) {
        return distance >= 128 ? std::optional(1.0) : std::nullopt;
    };
    return {{"distance", 4, 4096, true, true},
            {{"two counters", {1024, 256, 128, 64, 32, 4}, cost, predict}},
            "A core needs exclusive ownership of a cache line to write to it, so independent counters in one "
            "line make it bounce between the cores. The model predicts the distance at which that begins; "
            "its cost depends on the latency between the cores.",
            "Align the data that each thread writes to 128 bytes.",
            "Two virtual CPUs may share one core, or may not run simultaneously."};
}

}  // namespace ferry::host::effects
