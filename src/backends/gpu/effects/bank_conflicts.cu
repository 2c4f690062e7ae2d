// Shared memory has 32 banks, each of which delivers one word per cycle.

#include "backends/gpu/effects/launch.h"

namespace ferry::gpu::effects {
namespace {

constexpr unsigned bank_count = 32;
constexpr unsigned max_stride = 65;
constexpr unsigned tile_row_count = 32;
constexpr unsigned read_iteration_count = 512;

/// The loads are independent and there is little other work, so the banks are the bottleneck.
__global__ void read_shared_kernel(unsigned stride, unsigned* total) {
    constexpr unsigned size = (max_stride + tile_row_count) * bank_count;
    __shared__ unsigned words[size];  // NOLINT(*-avoid-c-arrays)
    for (unsigned i = threadIdx.x; i < size; i += blockDim.x) words[i] = i;
    __syncthreads();
    const volatile unsigned* const column = &words[threadIdx.x % bank_count * stride];
    unsigned sum = 0;
    for (unsigned iteration = 0; iteration < read_iteration_count; ++iteration) {
#pragma unroll
        for (std::size_t row = 0; row < tile_row_count; ++row) sum += column[row * bank_count];
    }
    reduce_block_sum(total, sum);
}

}  // namespace

Experiment make_bank_conflicts_experiment(const SharedBenchmarkContext& context) {
    const auto measure_cost = [context](double value) {
        const auto stride = static_cast<unsigned>(value);
        const unsigned sum_per_warp =
            read_iteration_count * (tile_row_count * sum_series(0, stride, bank_count) +
                                    bank_count * sum_series(0, bank_count, tile_row_count));
        const unsigned warp_count = context->get_block_count() * threads_per_block / bank_count;
        return context->time_on_device(warp_count * sum_per_warp, [&] {
            launch_grid(*context, read_shared_kernel, stride, context->total);
        }) / (1.0 * warp_count * read_iteration_count * tile_row_count);
    };
    // Threads that read the same word share one broadcast.
    const auto predict = [](double stride, const CostFunction&) {
        return stride == 0 ? 1.0 : std::gcd(static_cast<unsigned>(stride), bank_count);
    };
    return {
        {"stride in words", 0, max_stride - 1},
        {{"plain", {1, 2, 3, 4, 8, 16, 32}, measure_cost, predict},
         {"padded by one word",
          {8, 32},
          [measure_cost](double stride) { return measure_cost(stride + 1); },
          [predict](double stride, const CostFunction& measured) { return predict(stride + 1, measured); }},
         {"broadcast", {0}, [measure_cost](double) { return measure_cost(0); }, make_constant_prediction(1)}},
        "Consecutive words of shared memory are in 32 banks, each of which delivers one word per cycle. With "
        "a stride, gcd(stride, 32) threads of a warp access each bank and are serialized. Threads that read "
        "the same word share one broadcast.",
        "Pad each row of a tile by one word, so that a column's stride is odd.",
        "A GPU that cannot issue a load in every cycle hides low-degree conflicts."};
}

}  // namespace ferry::gpu::effects
