// Performs any transfer on any GPU with 16-byte loads and stores.

#include "backends/gpu/copy_primitives.h"

namespace ferry::gpu {
namespace {

template <Operation operation, int unroll>
__global__ void __launch_bounds__(1024, 1)
    vector_kernel(const FERRY_GRID_CONSTANT LaunchParameters parameters, const VectorKernelConfig config) {
    const Operands& operands = parameters.operands;
    const AlignedRanges ranges = align_range(operands, {0, operands.word_count});
    const unsigned block_words = blockDim.x * vector_words;
    const unsigned grid_words = gridDim.x * block_words;
    const std::uint64_t iteration_count = ranges.body.count / (grid_words * unroll);
    const std::uint64_t thread_offset = ranges.body.first + threadIdx.x * vector_words;
    unsigned checksum = 0;

    if (threadIdx.x == 0) parameters.processor_ids[blockIdx.x] = get_processor_id();
    if (blockIdx.x == 0) checksum += transfer_edge_words<operation>(operands, ranges);

    // The remainder is distributed in smaller units, so that a small transfer also uses every block.
    const std::uint64_t remainder_first =
        thread_offset + iteration_count * grid_words * unroll + blockIdx.x * block_words;
    if (remainder_first < ranges.body.end()) {
        const auto remaining = static_cast<unsigned>(ranges.body.end() - remainder_first);
        checksum += transfer_units<operation, uint4, unroll>(operands, remainder_first, grid_words,
                                                             (remaining + grid_words - 1) / grid_words);
    }

    // With two slots, one barrier per tile is sufficient.
    __shared__ unsigned tickets[2];  // NOLINT(*-avoid-c-arrays)
    unsigned slot = 0;
    for (std::uint64_t tile = blockIdx.x; tile < iteration_count * gridDim.x; slot ^= 1U) {
        unsigned ticket = 0;
        if (config.is_dynamic && threadIdx.x == 0) ticket = atomicAdd(&parameters.counters->next_ticket, 1U);
        checksum += transfer_units<operation, uint4, unroll>(
            operands, thread_offset + tile * block_words * unroll, block_words);
        if (config.is_dynamic) {
            if (threadIdx.x == 0) tickets[slot] = ticket;
            __syncthreads();
        }
        tile = gridDim.x + (config.is_dynamic ? tickets[slot] : tile);
    }
    if constexpr (operation == Operation::read) reduce_block_sum(&parameters.counters->checksum, checksum);
}

auto select_vector_kernel(const Operands& operands, int unroll) {
    return dispatch_operation(operands, [unroll](auto operation) {
        constexpr Operation selected = decltype(operation)::value;
        return unroll == 4 ? &vector_kernel<selected, 4> : &vector_kernel<selected, 8>;
    });
}

}  // namespace

Result load_kernel(const Operands& operands, const VectorKernelConfig& config) {
    return load_function(select_vector_kernel(operands, config.unroll), config.shared_bytes);
}

void launch_kernel(const LaunchParameters& parameters, const VectorKernelConfig& config) {
    const auto kernel = select_vector_kernel(parameters.operands, config.unroll);
    kernel<<<parameters.block_count, config.thread_count, config.shared_bytes, parameters.stream>>>(
        parameters, config);
}

}  // namespace ferry::gpu
