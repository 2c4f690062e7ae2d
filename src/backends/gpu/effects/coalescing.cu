// Memory is fetched in aligned segments of several words, even if a warp needs only one of them.

#include "backends/gpu/effects/launch.h"

namespace ferry::gpu::effects {
namespace {

constexpr unsigned group_size = 32;
constexpr unsigned unroll = 8;

/// Each group of threads reads one row; rows are `pitch` words apart. Enough loads are in flight that
/// bandwidth, not latency, is the bottleneck.
__global__ void read_rows_kernel(const unsigned* words, unsigned row_count, unsigned pitch, unsigned stride,
                                 unsigned* total) {
    const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
    const unsigned* const column = words + std::size_t{thread % group_size} * stride;
    unsigned sum = 0;
    for (unsigned row = thread / group_size * unroll; row < row_count;
         row += gridDim.x * blockDim.x / group_size * unroll) {
#pragma unroll
        for (unsigned i = 0; i < unroll; ++i) sum += column[std::size_t{row + i} * pitch];
    }
    reduce_block_sum(total, sum);
}

}  // namespace

Experiment make_coalescing_experiment(const SharedBenchmarkContext& context) {
    // The buffer is much larger than L2.
    const double bytes =
        std::exp2(std::floor(std::log2(std::min(2048 * mib, context->limits.free_memory / 2))));
    const auto count = static_cast<unsigned>(bytes / 4);
    const SharedWords words = context->allocate_words(MemoryKind::device, bytes + kib);
    fill_sequence(*context, words.get(), count + 256, 0);

    const auto measure_cost = [context, words, count](unsigned pitch, unsigned stride, unsigned offset) {
        const unsigned row_count = count / pitch / unroll * unroll;
        const unsigned expected =
            sum_series(sum_series(offset, stride, group_size), group_size * pitch, row_count);
        return context->time_on_device(expected, [&] {
            launch_grid(*context, read_rows_kernel, words.get() + offset, row_count, pitch, stride,
                        context->total);
        }) / row_count;
    };
    const double fetch_words = context->limits.fetch_granularity / 4;
    return {
        {"words", 0, 64},
        {{"stride",
          {1, 2, 4, 8, 16},
          [measure_cost](double value) {
              const unsigned stride = std::max(1U, static_cast<unsigned>(value));
              return measure_cost(group_size * stride, stride, 0);
          },
          [fetch_words](double stride, const CostFunction&) { return std::clamp(stride, 1.0, fetch_words); }},
         // Gaps between the rows prevent a row from using the extra segment that the previous one fetched.
         {"misalignment",
          {0, 1, 8, 16},
          [measure_cost](double offset) {
              return measure_cost(2 * group_size, 1, static_cast<unsigned>(offset));
          },
          [fetch_words](double offset, const CostFunction&) {
              return std::ceil((std::fmod(offset, fetch_words) + group_size) / fetch_words) * fetch_words /
                     group_size;
          },
          true}},
        "This GPU fetches memory in aligned segments of " +
            std::to_string(static_cast<int>(4 * fetch_words)) +
            " bytes. A warp that reads every second word fetches twice the bytes, and so on until each word "
            "has its own segment. A row that starts inside a segment needs one more.",
        "Let adjacent threads read adjacent words: use a structure of arrays, and align rows to 128 bytes.",
        "DRAM serves scattered segments more slowly than contiguous ones."};
}

}  // namespace ferry::gpu::effects
