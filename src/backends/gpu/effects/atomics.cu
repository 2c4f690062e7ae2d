// Atomic additions to one address are serialized.

#include "backends/gpu/effects/launch.h"

namespace ferry::gpu::effects {
namespace {

constexpr unsigned atomic_group_size = 32;
constexpr unsigned atomic_iteration_count = 4096;

/// Each counter is in its own bank, so only threads that share a counter conflict.
__global__ void atomic_add_kernel(unsigned threads_per_counter, unsigned* total) {
    __shared__ unsigned counters[threads_per_block];  // NOLINT(*-avoid-c-arrays)
    counters[threadIdx.x] = 0;
    __syncthreads();
    unsigned* const counter = &counters[threadIdx.x - threadIdx.x % atomic_group_size % threads_per_counter];
    // Hardware merges additions of the constant 1.
#pragma unroll 16
    for (unsigned iteration = 0; iteration < atomic_iteration_count; ++iteration)
        atomicAdd(counter, threadIdx.x);
    __syncthreads();
    reduce_block_sum(total, counters[threadIdx.x]);
}

}  // namespace

Experiment make_atomics_experiment(const SharedBenchmarkContext& context) {
    const auto measure_cost = [context](double threads_per_counter) {
        const unsigned expected =
            context->get_block_count() * atomic_iteration_count * sum_series(0, 1, threads_per_block);
        const double seconds = context->time_on_device(expected, [&] {
            launch_grid(*context, atomic_add_kernel, static_cast<unsigned>(threads_per_counter),
                        context->total);
        });
        return seconds / (1.0 * context->get_block_count() * threads_per_block * atomic_iteration_count);
    };
    return {{"threads a counter", 1, atomic_group_size},
            {{"in shared memory", make_geometric_sequence(1, atomic_group_size), measure_cost,
              [](double threads_per_counter, const CostFunction&) { return threads_per_counter; }}},
            "A warp's atomic additions to different banks are concurrent. Additions to one address are "
            "serialized, so the time grows with the number of threads per counter.",
            "Reduce within the warp and let one thread do the atomic, or give each thread its own counter.",
            "A conflict-free addition includes a fixed cost that the serialized ones do not repeat."};
}

}  // namespace ferry::gpu::effects
