// A pointer chase that runs on each SM in sequence, since memory latency differs between SMs.

#include "backends/gpu/device_code.h"

namespace ferry::gpu {
namespace {

__device__ void wait_for_ticket(const volatile PassCounters& counters, unsigned ticket) {
    constexpr long long max_cycles = 20'000'000'000;
    const long long start = clock64();
    while (counters.next_ticket != ticket && clock64() - start < max_cycles) {
    }
    __threadfence();
}

__global__ void chase_kernel(const FERRY_GRID_CONSTANT LaunchParameters parameters,
                             const ChaseKernelConfig config) {
    volatile PassCounters& counters = *parameters.counters;
    const long long launch_cycle = clock64();
    const std::uint32_t* words = parameters.operands.sources[0];
    const auto load_count =
        static_cast<unsigned>(partition_range(config.load_count, 1, gridDim.x, blockIdx.x).count);
    parameters.processor_ids[blockIdx.x] = get_processor_id();

    wait_for_ticket(counters, blockIdx.x);
    // The volatile stores prevent the clock from being read while a load is in flight.
    unsigned index = blockIdx.x == 0 ? config.start_index : counters.chase_index;
    unsigned sum = 0;
    counters.chase_index = index;
    const long long start = clock64();
    for (unsigned load_index = 0; load_index < load_count; ++load_index)
        sum += index = words[index & config.index_mask];
    counters.chase_index = index;
    const long long end = clock64();

    atomicAdd(&parameters.counters->load_cycles, static_cast<unsigned long long>(end - start));
    atomicAdd(&parameters.counters->checksum, sum);
    __threadfence();
    counters.next_ticket = blockIdx.x + 1;
    if (blockIdx.x != 0) return;
    wait_for_ticket(counters, gridDim.x);
    counters.total_cycles = clock64() - launch_cycle;
}

}  // namespace

Result load_kernel(const Operands& /*operands*/, const ChaseKernelConfig& /*config*/) {
    return load_function(&chase_kernel, 0);
}

void launch_kernel(const LaunchParameters& parameters, const ChaseKernelConfig& config) {
    chase_kernel<<<parameters.block_count, 1, 0, parameters.stream>>>(parameters, config);
}

}  // namespace ferry::gpu
