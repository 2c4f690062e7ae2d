// Performs any transfer with the stride order and on the chiplet that the user requests.

#include "backends/gpu/copy_primitives.h"

namespace ferry::gpu {
namespace {

template <Operation operation>
__global__ void __launch_bounds__(1024, 1)
    strided_kernel(const FERRY_GRID_CONSTANT LaunchParameters parameters, const StridedKernelConfig config) {
    // Blocks are assigned to chiplets round-robin, so one in every `chiplet_count` is on the requested one.
    if (config.chiplet_count > 1 && get_chiplet_id() != config.chiplet) return;
    const unsigned worker = blockIdx.x / config.chiplet_count;
    if (threadIdx.x == 0) parameters.processor_ids[worker] = get_processor_id();

    const Operands& operands = parameters.operands;
    const bool is_sliced = config.slice_unit != 0;
    const AlignedRanges ranges = align_range(
        operands,
        is_sliced ? partition_range(operands.word_count, config.slice_unit, parameters.block_count, worker)
                  : WordRange{0, operands.word_count});
    unsigned checksum = is_sliced || worker == 0 ? transfer_edge_words<operation>(operands, ranges) : 0;

    const unsigned thread_offset = threadIdx.x % warpSize * vector_words +
                                   threadIdx.x / warpSize * config.wave_stride + worker * config.block_stride;
    const unsigned unroll_span = config.unroll * config.unroll_stride;
    for (std::uint64_t first = ranges.body.first + thread_offset; first < ranges.body.end();
         first += config.iteration_words) {
        const std::uint64_t remaining = ranges.body.end() - first;
        const unsigned step_count = remaining >= unroll_span
                                        ? config.unroll
                                        : (static_cast<unsigned>(remaining) - 1) / config.unroll_stride + 1;
        checksum += transfer_units<operation, uint4, StridedKernelConfig::max_unroll>(
            operands, first, config.unroll_stride, static_cast<int>(step_count));
    }
    if constexpr (operation == Operation::read) reduce_block_sum(&parameters.counters->checksum, checksum);
}

auto select_strided_kernel(const Operands& operands) {
    return dispatch_operation(operands,
                              [](auto operation) { return &strided_kernel<decltype(operation)::value>; });
}

}  // namespace

Result load_kernel(const Operands& operands, const StridedKernelConfig& config) {
    return load_function(select_strided_kernel(operands), config.shared_bytes);
}

void launch_kernel(const LaunchParameters& parameters, const StridedKernelConfig& config) {
    const auto kernel = select_strided_kernel(parameters.operands);
    kernel<<<parameters.block_count * config.chiplet_count, config.thread_count, config.shared_bytes,
             parameters.stream>>>(parameters, config);
}

}  // namespace ferry::gpu
