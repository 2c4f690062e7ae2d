#include "backends/host/kernels.h"

#include <array>
#include <cstring>
#include <span>
#include <type_traits>

#include "pattern/pattern.h"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/host/kernels.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ferry::host::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

constexpr std::uint64_t line_words = 16;
constexpr std::uint64_t step_words = 2 * line_words;
constexpr std::uint64_t page_words = 1024;
constexpr std::uint64_t interleaved_page_count = 4;
constexpr std::uint64_t group_words = page_words * interleaved_page_count;

using VectorTag = hn::CappedTag<std::uint32_t, line_words>;
using ScalarTag = hn::CappedTag<std::uint32_t, 1>;

// The inputs of the kernels. A prefetch past the end of a buffer is harmless.

struct RampInput {
    std::uint32_t seed;

    template <typename Tag>
    [[nodiscard]] HWY_INLINE auto load(Tag tag, std::uint64_t index) const {
        return hn::Add(hn::Set(tag, get_ramp_word(seed, index)),
                       hn::Mul(hn::Iota(tag, 0), hn::Set(tag, ramp_step)));
    }
    HWY_INLINE void prefetch(std::uint64_t /*index*/) const {}
};

struct SingleInput {
    const std::uint32_t* words;

    template <typename Tag>
    [[nodiscard]] HWY_INLINE auto load(Tag tag, std::uint64_t index) const {
        return hn::LoadU(tag, words + index);
    }
    HWY_INLINE void prefetch(std::uint64_t index) const { __builtin_prefetch(words + index, 0, 2); }
};

struct SumInput {
    std::span<const std::uint32_t* const> sources;

    template <typename Tag>
    [[nodiscard]] HWY_INLINE auto load(Tag tag, std::uint64_t index) const {
        const hn::Rebind<float, Tag> floats;
        auto sum = hn::BitCast(floats, hn::LoadU(tag, sources[0] + index));
        for (const std::uint32_t* source : sources.subspan(1)) {
            sum = hn::Add(sum, hn::BitCast(floats, hn::LoadU(tag, source + index)));
        }
        return hn::BitCast(tag, sum);
    }
    HWY_INLINE void prefetch(std::uint64_t index) const {
        for (const std::uint32_t* source : sources) SingleInput{source}.prefetch(index);
    }
};

/// Calls `step(tag, index)` over `range`: with full vectors at aligned addresses, and single words elsewhere.
template <typename Input, typename Step>
HWY_INLINE void for_each_vector(const std::uint32_t* words, WordRange range, CpuKernel kernel, Input input,
                                Step step) {
    const auto process_two_lines = [&](std::uint64_t index) HWY_ATTR {
        for (std::uint64_t lane = 0; lane < step_words; lane += hn::Lanes(VectorTag{}))
            step(VectorTag{}, index + lane);
    };
    const auto prefetch_two_lines = [&](std::uint64_t index) HWY_ATTR {
        input.prefetch(index);
        input.prefetch(index + line_words);
    };
    const AlignedRanges ranges = split_aligned(words, range, line_words, step_words);
    for (std::uint64_t index = ranges.head.first; index < ranges.head.end(); ++index)
        step(ScalarTag{}, index);

    std::uint64_t index = ranges.body.first;
    if (kernel == CpuKernel::stream_pages) {
        for (; index + group_words <= ranges.body.end(); index += group_words) {
            for (std::uint64_t column = index; column < index + page_words; column += step_words) {
                for (std::uint64_t position = column; position < column + group_words;
                     position += page_words) {
                    prefetch_two_lines(position + group_words);
                    process_two_lines(position);
                }
            }
        }
    } else if (kernel == CpuKernel::stream) {
        for (; index < ranges.body.end(); index += step_words) {
            prefetch_two_lines(index + page_words);
            process_two_lines(index);
        }
    }
    for (; index < ranges.body.end(); index += step_words) process_two_lines(index);
    for (; index < ranges.tail.end(); ++index) step(ScalarTag{}, index);
}

std::uint32_t sum_words(const std::uint32_t* source, WordRange range, CpuKernel kernel) {
    const SingleInput input{source};
    auto vector_sum = hn::Zero(VectorTag{});
    std::uint32_t scalar_sum = 0;
    for_each_vector(source, range, kernel, input, [&]<typename Tag>(Tag tag, std::uint64_t index) HWY_ATTR {
        if constexpr (std::is_same_v<Tag, VectorTag>) {
            vector_sum = hn::Add(vector_sum, input.load(tag, index));
        } else {
            scalar_sum += source[index];
        }
    });
    // GCC's AVX-512 reduction adds the lanes as signed integers, whose overflow is undefined.
    std::array<std::uint32_t, line_words> lanes{};
    hn::StoreU(vector_sum, VectorTag{}, lanes.data());
    for (const std::uint32_t lane : lanes) scalar_sum += lane;
    return scalar_sum;
}

template <bool is_streaming, typename Input, typename Destinations>
HWY_INLINE void store_words(const Destinations destinations, Input input, WordRange range, CpuKernel kernel) {
    const auto store = [&]<typename Tag>(Tag tag, std::uint64_t index) HWY_ATTR {
        const auto words = input.load(tag, index);
        for (std::uint32_t* destination : destinations) {
            if constexpr (is_streaming && std::is_same_v<Tag, VectorTag>) {
                hn::Stream(words, tag, destination + index);
            } else {
                hn::StoreU(words, tag, destination + index);
            }
        }
    };
    for_each_vector(destinations[0], range, kernel, input, store);
    if constexpr (is_streaming) hwy::FlushStream();
}

template <typename Input>
HWY_NOINLINE void dispatch_stores(const Operands& operands, Input input, WordRange range, CpuKernel kernel) {
    const auto store_to = [&](auto destinations) HWY_ATTR {
        if (kernel == CpuKernel::cached) return store_words<false>(destinations, input, range, kernel);
        store_words<true>(destinations, input, range, kernel);
    };
    // A single destination, the common case, stays in a register when the count is a constant.
    if (operands.destination_count == 1) return store_to(std::array{operands.destinations[0]});
    store_to(std::span(operands.destinations, static_cast<std::size_t>(operands.destination_count)));
}

std::uint32_t run_kernel(const Operands& operands, WordRange range, CpuKernel kernel) {
    const std::span sources(operands.sources, static_cast<std::size_t>(operands.source_count));
    std::uint32_t checksum = 0;
    if (operands.destination_count == 0) {
        for (const std::uint32_t* source : sources) checksum += sum_words(source, range, kernel);
    } else if (sources.empty()) {
        dispatch_stores(operands, RampInput{operands.seed}, range, kernel);
    } else if (sources.size() == 1) {
        dispatch_stores(operands, SingleInput{sources[0]}, range, kernel);
    } else {
        dispatch_stores(operands, SumInput{sources}, range, kernel);
    }
    return checksum;
}

const char* get_target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace ferry::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry::host {

HWY_EXPORT(run_kernel);
HWY_EXPORT(get_target_name);

std::uint32_t transfer_range(const Operands& operands, WordRange range, CpuKernel kernel) {
    if (kernel != CpuKernel::memcpy) return HWY_DYNAMIC_DISPATCH(run_kernel)(operands, range, kernel);
    std::memcpy(operands.destinations[0] + range.first, operands.sources[0] + range.first,
                range.count * word_size.count);
    return 0;
}

std::string get_instruction_set() {
    const std::string name = HWY_DYNAMIC_DISPATCH(get_target_name)();
    return name.starts_with("AVX3") ? "AVX-512" + name.substr(4) : name;
}

}  // namespace ferry::host
#endif
