// The shared memory per block limits the number of resident blocks per SM.

#include "backends/gpu/effects/launch.h"

namespace ferry::gpu::effects {
namespace {

constexpr unsigned blocks_per_processor = 96;
constexpr unsigned lookup_count = 4096;

__host__ __device__ unsigned advance_state(unsigned state, unsigned loaded) {
    return (state ^ loaded) * 0x9E3779B1U + 1;
}

/// Each load depends on the previous one, so a block's time does not depend on how many are resident.
__global__ void dependent_lookup_kernel(unsigned* total) {
    extern __shared__ unsigned table[];  // NOLINT(*-avoid-c-arrays)
    table[threadIdx.x] = threadIdx.x;
    __syncthreads();
    unsigned state = 1;
    for (unsigned i = 0; i < lookup_count; ++i) state = advance_state(state, table[state >> 27U]);
    if (threadIdx.x == 0) atomicAdd(total, state);
}

}  // namespace

Experiment make_occupancy_experiment(const SharedBenchmarkContext& context) {
    const DeviceLimits limits = context->limits;
    check_result(load_function(&dependent_lookup_kernel, static_cast<int>(limits.shared_per_block)),
                 "load a kernel");
    unsigned state = 1;
    for (unsigned i = 0; i < lookup_count; ++i) state = advance_state(state, state >> 27U);

    const auto measure_cost = [context, state](double shared_bytes) {
        const unsigned block_count =
            blocks_per_processor * static_cast<unsigned>(context->limits.processor_count);
        return context->time_on_device(block_count * state, [&] {
            dependent_lookup_kernel<<<block_count, 32, static_cast<std::size_t>(shared_bytes),
                                      context->stream>>>(context->total);
        }) / block_count;
    };
    const auto count_waves = [limits](double shared_bytes) {
        const double resident_count = std::floor(
            limits.shared_per_processor / (std::ceil(shared_bytes / 128) * 128 + limits.shared_reserved));
        return std::ceil(blocks_per_processor /
                         std::min<double>(resident_count, limits.max_blocks_per_processor));
    };
    // The largest size that allows `resident_count` blocks, and one slightly larger.
    std::vector<double> sizes;
    for (const int resident_count : {16, 8, 4, 3, 2}) {
        const double max_shared_bytes =
            std::floor((limits.shared_per_processor / resident_count - limits.shared_reserved) / kib) * kib;
        sizes.push_back(max_shared_bytes);
        if (resident_count <= 4) sizes.push_back(max_shared_bytes + kib);
    }
    sizes.push_back(limits.shared_per_block);
    return {{"shared memory a block", 128, limits.shared_per_block, true},
            {{"blocks that wait", sizes, measure_cost,
              [count_waves, first = sizes.front()](double shared_bytes, const CostFunction&) {
                  return count_waves(shared_bytes) / count_waves(first);
              }}},
            "An SM has " + std::to_string(static_cast<int>(limits.shared_per_processor / kib)) +
                " KiB of shared memory, which limits its resident blocks. Only other blocks hide the latency "
                "of dependent loads, so the time rises in steps: one more KiB can cost a resident block.",
            "Size tiles to just under a step, or give each thread more independent work.",
            "With many resident blocks, the SM's instruction throughput becomes the bottleneck."};
}

}  // namespace ferry::gpu::effects
