// A warp runs one branch at a time, while its other threads wait.

#include "backends/gpu/effects/launch.h"

namespace ferry::gpu::effects {
namespace {

constexpr unsigned max_path_count = 32;
constexpr unsigned path_step_count = 8192;

__host__ __device__ unsigned compute_path(unsigned path, unsigned state) {
    for (unsigned i = 0; i < path_step_count; ++i)
        state = (state ^ (state >> 15U)) * (0x9E3779B1U + 2 * path);
    return state;
}

/// Unrolling gives each path separate code of the same length.
__global__ void branch_kernel(unsigned path_count, unsigned* total) {
    unsigned result = 0;
#pragma unroll
    for (unsigned path = 0; path < max_path_count; ++path) {
        if (threadIdx.x % max_path_count % path_count == path) result = compute_path(path, threadIdx.x + 1);
    }
    reduce_block_sum(total, result);
}

}  // namespace

Experiment make_divergence_experiment(const SharedBenchmarkContext& context) {
    const auto measure_cost = [context](double value) {
        const auto path_count = static_cast<unsigned>(value);
        unsigned sum_per_block = 0;
        for (unsigned thread = 0; thread < threads_per_block; ++thread)
            sum_per_block += compute_path(thread % max_path_count % path_count, thread + 1);
        return context->time_on_device(context->get_block_count() * sum_per_block, [&] {
            launch_grid(*context, branch_kernel, path_count, context->total);
        }) / (1.0 * context->get_block_count() * threads_per_block * path_step_count);
    };
    return {{"paths in a warp", 1, max_path_count},
            {{"equal paths", make_geometric_sequence(1, max_path_count), measure_cost,
              [](double path_count, const CostFunction&) { return path_count; }}},
            "A warp issues one instruction at a time. When its threads take different branches, it executes "
            "them serially with the other threads masked, so the time is the sum of the paths although every "
            "thread does the same amount of work.",
            "Sort the work so that a warp's threads take the same branch.",
            "The code of many paths can exceed the instruction cache."};
}

}  // namespace ferry::gpu::effects
