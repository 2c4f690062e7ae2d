#include "backends/host/effects/common.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "pattern/pointer_chase.h"

namespace ferry::host::effects {

Bytes HostContext::get_uncached_size() const {
    const Bytes size{std::bit_ceil(std::clamp(get_info().cache_size * 4, 64_MiB, 1_GiB).count)};
    if (size <= nodes.front()->get_free_memory() / 2) return size;
    throw Error(ErrorCode::unavailable, "the effect needs " + to_string(size * 2) + " of free memory");
}

Seconds HostContext::time_pass(int thread_count, const ThreadGroup::Task& work) const {
    if (thread_count > get_info().processor_count)
        throw Error(ErrorCode::unavailable,
                    fmt::format("the effect needs {} CPUs, but {} has {}", thread_count,
                                get_display_name(get_info()), get_info().processor_count));
    return Seconds{nodes.front()->time_parallel(thread_count, 1, work).front()};
}

double HostContext::measure_load_latency(Buffer& buffer, Bytes size) const {
    constexpr std::uint32_t load_count = 32767;
    const Pattern chain = PointerChase(size).make_pattern(Access::chase_scattered);
    buffer.fill_range({{}, size}, chain);
    const auto warm_caches =
        [size, words = static_cast<const volatile std::uint32_t*>(buffer.get_words())](std::size_t) {
            for (std::uint64_t i = 0; i < words_in(size); i += link_words) (void)words[i];
        };
    (void)nodes.front()->time_parallel(1, size > get_info().cache_size ? 1 : 4, warm_caches);

    std::uint32_t position = 0;
    std::uint32_t step_count = 0;
    const auto follow_chain = [&, words = buffer.get_words()](std::size_t /*rank*/) {
        std::uint32_t link = position;
        for (std::uint32_t i = 0; i < load_count; ++i) link = words[link];
        position = link;
        step_count += load_count;
    };
    // Sleeping between samples may flush the caches, so each sample is the second of two passes.
    const double time = effect.measure_median(
        [&] { return Seconds{nodes.front()->time_parallel(1, 2, follow_chain).back()}; });
    std::uint32_t expected = 0;
    for (std::uint32_t i = 0; i < step_count; ++i) expected = get_pattern_word(chain, expected);
    verify_result(position, expected);
    return time / load_count;
}

}  // namespace ferry::host::effects
