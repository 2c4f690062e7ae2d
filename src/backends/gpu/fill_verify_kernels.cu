// The kernels that support a measurement: fill, verify and the start barrier.

#include "backends/gpu/device_code.h"

namespace ferry::gpu {
namespace {

constexpr int service_thread_count = 512;

/// Calls `on_vector` for each aligned group of four words and `on_word` for the rest, across the whole grid.
template <typename OnWord, typename OnVector>
__device__ void for_each_word(const std::uint32_t* words, std::uint64_t word_count, OnWord on_word,
                              OnVector on_vector) {
    const AlignedRanges ranges = split_aligned(words, {0, word_count}, line_words, vector_words);
    if (blockIdx.x == 0) for_each_edge_word(ranges, on_word);
    for (std::uint64_t index =
             ranges.body.first + (blockIdx.x * service_thread_count + threadIdx.x) * vector_words;
         index < ranges.body.end(); index += gridDim.x * service_thread_count * vector_words) {
        on_vector(index);
    }
}

__global__ void fill_kernel(std::uint32_t* words, std::uint64_t word_count,
                            const FERRY_GRID_CONSTANT Pattern pattern) {
    for_each_word(
        words, word_count, [&](std::uint64_t index) { words[index] = get_pattern_word(pattern, index); },
        [&](std::uint64_t index) {
            *reinterpret_cast<uint4*>(words + index) =
                uint4{get_pattern_word(pattern, index), get_pattern_word(pattern, index + 1),
                      get_pattern_word(pattern, index + 2), get_pattern_word(pattern, index + 3)};
        });
}

__global__ void verify_kernel(const std::uint32_t* words, std::uint64_t word_count,
                              const FERRY_GRID_CONSTANT Pattern pattern, VerifyCounters* counters) {
    VerifyCounters local{};
    const auto compare = [&](std::uint64_t index, std::uint32_t actual) {
        local.checksum += actual;
        if (actual == get_pattern_word(pattern, index)) return;
        ++local.bad_word_count;
        if (~index > local.inverted_first_bad_index) local.inverted_first_bad_index = ~index;
    };
    for_each_word(
        words, word_count, [&](std::uint64_t index) { compare(index, words[index]); },
        [&](std::uint64_t index) {
            const uint4 actual = *reinterpret_cast<const uint4*>(words + index);
            compare(index, actual.x);
            compare(index + 1, actual.y);
            compare(index + 2, actual.z);
            compare(index + 3, actual.w);
        });
    if (local.bad_word_count > 0) {
        atomicAdd(&counters->bad_word_count, local.bad_word_count);
        atomicMax(&counters->inverted_first_bad_index, local.inverted_first_bad_index);
    }
    reduce_block_sum(&counters->checksum, local.checksum);
}

__global__ void verify_and_poison_kernel(std::uint32_t* words, std::uint32_t word_count,
                                         const FERRY_GRID_CONSTANT Pattern pattern,
                                         PassVerifyCounters* counters) {
    PassVerifyCounters local{};
    // Returns the poison.
    const auto compare = [&](std::uint64_t index, std::uint32_t actual) {
        const std::uint32_t expected = get_pattern_word(pattern, index);
        if (actual != expected) {
            ++local.bad_word_count;
            const unsigned long long record = (~index << 32U) | actual;
            if (record > local.first_mismatch) local.first_mismatch = record;
        }
        return ~expected;
    };
    for_each_word(
        words, word_count, [&](std::uint64_t index) { words[index] = compare(index, words[index]); },
        [&](std::uint64_t index) {
            auto* const vector = reinterpret_cast<uint4*>(words + index);
            const uint4 actual = *vector;
            *vector = uint4{compare(index, actual.x), compare(index + 1, actual.y),
                            compare(index + 2, actual.z), compare(index + 3, actual.w)};
        });
    if (local.bad_word_count > 0) {
        atomicAdd(&counters->bad_word_count, local.bad_word_count);
        atomicMax(&counters->first_mismatch, local.first_mismatch);
    }
}

__global__ void barrier_wait_kernel(const volatile unsigned* word, unsigned ticket) {
    constexpr long long max_cycles = 2'000'000'000;
    const long long start = clock64();
    while (*word != ticket && clock64() - start < max_cycles) {
    }
}

}  // namespace

void launch_fill(std::uint32_t* words, std::uint64_t word_count, const Pattern& pattern, int block_count,
                 StreamHandle stream) {
    fill_kernel<<<block_count, service_thread_count, 0, stream>>>(words, word_count, pattern);
}

void launch_verify(const std::uint32_t* words, std::uint64_t word_count, const Pattern& pattern,
                   VerifyCounters* counters, int block_count, StreamHandle stream) {
    verify_kernel<<<block_count, service_thread_count, 0, stream>>>(words, word_count, pattern, counters);
}

Result load_verify_and_poison() { return load_function(&verify_and_poison_kernel, 0); }

void launch_verify_and_poison(std::uint32_t* words, std::uint32_t word_count, const Pattern& pattern,
                              PassVerifyCounters* counters, int block_count, StreamHandle stream) {
    verify_and_poison_kernel<<<block_count, service_thread_count, 0, stream>>>(words, word_count, pattern,
                                                                               counters);
}

void launch_barrier_wait(const volatile unsigned* word, unsigned ticket, StreamHandle stream) {
    barrier_wait_kernel<<<1, 1, 0, stream>>>(word, ticket);
}

}  // namespace ferry::gpu
