// Load latency increases each time the working set exceeds a cache level.

#include "backends/gpu/effects/launch.h"

namespace ferry::gpu::effects {

Experiment make_cache_latency_experiment(const SharedBenchmarkContext& context) {
    constexpr std::size_t line_size = 128;
    const double max_size = std::exp2(
        std::floor(std::log2(std::min(32 * context->limits.l2_size, context->limits.free_memory / 2))));
    const SharedWords words = context->allocate_words(MemoryKind::device, max_size);
    std::vector<double> sizes = make_geometric_sequence(16 * kib, max_size, 4);
    if (sizes.back() < max_size) sizes.push_back(max_size);
    const auto measure_cost = [context, words](double size) {
        return time_chase(*context, words.get(), static_cast<unsigned>(size / line_size), line_size, false);
    };
    // L1 and shared memory are partitions of the same SRAM.
    return {{"working set", 4 * kib, max_size, true, true},
            {{"dependent loads", sizes, measure_cost,
              make_cache_level_prediction(sizes,
                                          {context->limits.shared_per_processor, context->limits.l2_size})}},
            "Each SM has an L1 cache, and all share an L2 of " +
                std::to_string(static_cast<int>(context->limits.l2_size / mib)) +
                " MiB. Load latency is constant while the working set fits a level. The model predicts where "
                "the steps are, and takes each level's latency from its first point.",
            "Use tiles that fit a cache level, and keep enough warps resident to hide the latency.",
            "A large L2 is partitioned, and the remote partition is slower."};
}

}  // namespace ferry::gpu::effects
