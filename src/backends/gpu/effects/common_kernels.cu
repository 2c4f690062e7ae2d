// The kernels that several effects use: arithmetic sequences, whose sums are known, and a pointer chase.

#include "backends/gpu/effects/launch.h"

namespace ferry::gpu::effects {
namespace {

__global__ void fill_sequence_kernel(unsigned* words, std::size_t count, unsigned first) {
    for (std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count;
         i += std::size_t{gridDim.x} * blockDim.x)
        words[i] = first + static_cast<unsigned>(i);
}

__global__ void sum_kernel(const unsigned* words, std::size_t count, unsigned* total) {
    unsigned sum = 0;
    for (std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count;
         i += std::size_t{gridDim.x} * blockDim.x)
        sum += words[i];
    reduce_block_sum(total, sum);
}

constexpr unsigned chase_load_count = 8192;

/// Modulo a power of two, this visits every link.
__host__ __device__ unsigned get_next_link(unsigned link, unsigned link_count) {
    return (link * 0x2C9277B5U + 1) & (link_count - 1);
}

/// Distant links are staggered, so that they do not all map to the same cache set.
__device__ std::size_t get_link_offset(unsigned link, std::size_t pitch) {
    return link * pitch + (link * std::size_t{line_words} & (pitch - 1));
}

__global__ void build_chain_kernel(unsigned* words, unsigned link_count, std::size_t pitch) {
    for (unsigned link = blockIdx.x * blockDim.x + threadIdx.x; link < link_count;
         link += gridDim.x * blockDim.x)
        words[get_link_offset(link, pitch)] = get_next_link(link, link_count);
}

/// All threads first load `warmup_count` links to warm the caches.
template <bool should_bypass_l1>
__global__ void follow_chain_kernel(const unsigned* words, std::size_t pitch, unsigned warmup_count,
                                    unsigned start, unsigned count, unsigned mask, unsigned* total) {
    using Word = std::conditional_t<should_bypass_l1, const volatile unsigned, const unsigned>;
    Word* const chain = words;
    unsigned loaded_bits = 0;
    for (unsigned link = threadIdx.x; link < warmup_count; link += blockDim.x)
        loaded_bits |= chain[get_link_offset(link, pitch)];
    if (__syncthreads_or(static_cast<int>(loaded_bits > mask)) != 0 || threadIdx.x != 0) return;
    unsigned link = start;
    for (unsigned i = 0; i < count; ++i) link = chain[get_link_offset(link, pitch)];
    *total = link;
}

}  // namespace

void fill_sequence(const BenchmarkContext& context, unsigned* words, std::size_t count, unsigned first) {
    launch_grid(context, fill_sequence_kernel, words, count, first);
}

void add_to_total(const BenchmarkContext& context, const unsigned* words, std::size_t count) {
    launch_grid(context, sum_kernel, words, count, context.total);
}

double time_chase(BenchmarkContext& context, unsigned* words, unsigned link_count, std::size_t pitch,
                  bool should_bypass_l1) {
    launch_grid(context, build_chain_kernel, words, link_count, pitch / 4);
    // Loading twice the number of L2 sectors evicts the data of the previous run.
    const unsigned warmup_count =
        std::min(link_count, static_cast<unsigned>(2 * context.limits.l2_size / 32));
    const auto time_loads = [&](unsigned count) {
        unsigned end = 0;
        for (unsigned i = 0; i < count; ++i) end = get_next_link(end, link_count);
        const auto kernel = should_bypass_l1 ? follow_chain_kernel<true> : follow_chain_kernel<false>;
        return context.time_on_device(end, [&] {
            kernel<<<1, 1024, 0, context.stream>>>(words, pitch / 4, warmup_count, 0, count, link_count - 1,
                                                   context.total);
        });
    };
    // The difference excludes the warm-up. An odd count cannot end at the starting link.
    return (time_loads(chase_load_count + 1) - time_loads(1)) / chase_load_count;
}

}  // namespace ferry::gpu::effects
