// An ordinary store reads its cache line first; a non-temporal (streaming) store does not.

#include <algorithm>
#include <atomic>

#include "backends/access_kernels.h"
#include "backends/host/effects/common.h"
#include "core/partition.h"

namespace ferry::host::effects {
namespace {

CostFunction make_fill_cost(const HostContext& host, const std::shared_ptr<Buffer>& buffer,
                            bool is_streaming) {
    auto kernels = window::list_access_kernels();
    std::erase_if(kernels, [&](const auto& kernel) { return kernel.is_streaming != is_streaming; });
    if (kernels.empty()) throw Error(ErrorCode::unavailable, "ferry has no non-temporal stores for this CPU");
    // The last kernel is the widest.
    return [host, buffer, fill = kernels.back().fill](double thread_count) {
        auto* const words = reinterpret_cast<std::uint64_t*>(buffer->get_words());
        const std::size_t word_count = buffer->size().count / sizeof *words;
        const double time = host.effect.measure_median([&] {
            const std::uint64_t word = words[0] + 1;
            const Seconds pass_time = host.time_pass(static_cast<int>(thread_count), [&](std::size_t rank) {
                const WordRange range =
                    partition_range(word_count, 512, static_cast<std::uint64_t>(thread_count), rank);
                fill(reinterpret_cast<std::byte*>(words + range.first), range.count * sizeof *words, word);
                std::atomic_thread_fence(std::memory_order_seq_cst);
            });
            verify_result(static_cast<std::size_t>(std::count(words, words + word_count, word)), word_count);
            return pass_time;
        });
        return time / static_cast<double>(buffer->size().count);
    };
}

}  // namespace

Experiment make_streaming_stores_experiment(const HostContext& host) {
    const std::shared_ptr<Buffer> buffer = host.allocate_buffer(host.get_uncached_size());
    const CostFunction cached_cost = make_fill_cost(host, buffer, false);
    const double core_count = host.get_info().core_count;
    const auto predict_half = [cached_cost, core_count](double thread_count, const CostFunction&) {
        return thread_count == core_count ? 0.5 : 0.5 * cached_cost(thread_count) / cached_cost(core_count);
    };
    return {{"threads", 1, static_cast<double>(host.get_info().processor_count)},
            {{"ordinary", {core_count}, cached_cost, make_constant_prediction(std::nullopt)},
             {"streaming", {core_count}, make_fill_cost(host, buffer, true), predict_half}},
            "An ordinary store reads its cache line (read for ownership) and later writes it back: two "
            "memory transfers. Non-temporal stores write complete lines without the read.",
            "Use non-temporal stores for large results that are not read again soon.",
            "The full factor needs enough cores to saturate the memory bus, and some CPUs elide the read."};
}

}  // namespace ferry::host::effects
