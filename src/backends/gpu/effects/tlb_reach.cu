// A fixed number of cache lines, distributed over an increasing number of pages.

#include "backends/gpu/effects/launch.h"

namespace ferry::gpu::effects {

Experiment make_tlb_reach_experiment(const SharedBenchmarkContext& context) {
    // These lines fit in L2, so only the cost of address translation changes.
    constexpr unsigned link_count = 8192;
    constexpr double min_tlb_reach = 16 * mib;
    // The sweep uses at most half of the free memory.
    const double max_span = std::exp2(std::floor(std::log2(0.95 * context->limits.free_memory)));
    const double last_span = 2 * max_span > context->limits.free_memory ? max_span / 2 : max_span;
    std::vector<double> spans = make_geometric_sequence(4 * mib, last_span, 4);
    if (spans.back() < last_span) spans.push_back(last_span);
    const auto measure_cost = [context](double span) {
        return time_chase(*context, context->allocate_words(MemoryKind::device, span).get(), link_count,
                          static_cast<std::size_t>(span / link_count), true);
    };
    return {{"span", mib, max_span, true, true},
            {{"8192 cached lines", spans, measure_cost,
              [](double span, const CostFunction&) {
                  return span <= min_tlb_reach ? std::optional(1.0) : std::nullopt;
              }}},
            "Every load needs an address translation, and the TLBs have few entries. These lines always fit "
            "in L2, so any increase is the cost of TLB misses. No driver reports the TLB sizes, so the model "
            "predicts only that the curve starts flat.",
            "Keep each SM's scattered accesses within the TLB reach, or sort them by address.",
            "The TLB reach of a large GPU can exceed half of its free memory, where the sweep ends; a larger "
            "span can be set explicitly."};
}

}  // namespace ferry::gpu::effects
