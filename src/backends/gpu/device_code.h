#pragma once

// Helpers that the kernels share. Only device code includes this file.

#ifdef FERRY_HIP
#include <hip/hip_runtime.h>
#define FERRY_GRID_CONSTANT
#else
// Lets a kernel index the arrays in its arguments without copying them to local memory.
#define FERRY_GRID_CONSTANT __grid_constant__
#endif

#include "backends/gpu/kernels.h"
#include "core/partition.h"

namespace ferry::gpu {

inline constexpr unsigned vector_words = 4;
inline constexpr unsigned line_words = 32;

#ifdef FERRY_HIP
__device__ inline int get_chiplet_id() {
#if defined(__gfx940__) || defined(__gfx941__) || defined(__gfx942__) || defined(__gfx950__)
    int id = 0;
    asm volatile("s_getreg_b32 %0, hwreg(HW_REG_XCC_ID, 0, 4)" : "=s"(id));
    return id;
#else
    return 0;
#endif
}
__device__ inline int get_processor_id() {
    // On a GPU with chiplets, `__smid` holds the chiplet index above its low 6 bits.
    const int chiplet = get_chiplet_id();
    return chiplet * processor_ids_per_chiplet + static_cast<int>(__smid()) - (chiplet << 6);
}
__device__ inline unsigned shuffle_down(unsigned value, unsigned distance) {
    return __shfl_down(value, distance);
}
template <typename Word>
__device__ Word load_streaming(const Word* address) {
    return *address;
}
template <typename Word>
__device__ void store_streaming(Word* address, Word value) {
    *address = value;
}
__device__ inline uint4 load_volatile(const uint4* address) {
    using Vector = unsigned __attribute__((ext_vector_type(4)));
    const Vector words = *reinterpret_cast<const volatile Vector*>(address);
    return {words.x, words.y, words.z, words.w};
}
__device__ inline void store_write_through(uint4* address, uint4 words) {
    using Vector = unsigned __attribute__((ext_vector_type(4)));
    *reinterpret_cast<volatile Vector*>(address) = Vector{words.x, words.y, words.z, words.w};
}
#else
__device__ inline int get_chiplet_id() { return 0; }
__device__ inline int get_processor_id() {
    int id = 0;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    return id;
}
__device__ inline unsigned shuffle_down(unsigned value, unsigned distance) {
    return __shfl_down_sync(~0U, value, distance);
}
// Streaming accesses mark their cache lines as evict-first.
template <typename Word>
__device__ Word load_streaming(const Word* address) {
    return __ldcs(address);
}
template <typename Word>
__device__ void store_streaming(Word* address, Word value) {
    __stcs(address, value);
}
// These accesses bypass the caches, for memory that the host accesses concurrently.
__device__ inline uint4 load_volatile(const uint4* address) {
    uint4 words{};
    asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(address)
                 : "memory");
    return words;
}
__device__ inline void store_write_through(uint4* address, uint4 words) { __stwt(address, words); }
#endif

template <typename Kernel>
Result load_function(Kernel* kernel, int shared_bytes) {
    const auto* address = reinterpret_cast<const void*>(kernel);
    GPU(FuncAttributes) attributes{};
    const Result result = GPU(FuncGetAttributes)(&attributes, address);
    if (result != GPU(Success) || shared_bytes <= attributes.maxDynamicSharedSizeBytes) return result;
    return GPU(FuncSetAttribute)(address, GPU(FuncAttributeMaxDynamicSharedMemorySize), shared_bytes);
}

/// Adds every thread's `value` to `total` with one global atomic per block. All threads of the block must
/// call it.
__device__ inline void reduce_block_sum(unsigned* total, unsigned value) {
    __shared__ unsigned block_total;
    if (threadIdx.x == 0) block_total = 0;
    __syncthreads();
    for (unsigned distance = warpSize / 2; distance > 0; distance /= 2)
        value += shuffle_down(value, distance);
    if (threadIdx.x % warpSize == 0) atomicAdd(&block_total, value);
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(total, block_total);
}

/// Distributes the unaligned head and tail words among the threads of one block.
template <typename Visit>
__device__ void for_each_edge_word(const AlignedRanges& ranges, Visit visit) {
    for (std::uint64_t i = threadIdx.x; i < ranges.head.count + ranges.tail.count; i += blockDim.x) {
        visit(i < ranges.head.count ? ranges.head.first + i : ranges.tail.first + i - ranges.head.count);
    }
}

}  // namespace ferry::gpu
