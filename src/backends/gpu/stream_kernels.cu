// Fills and verifies the blocks of a stream, with one thread block for each.

#include <algorithm>

#include "backends/gpu/device_code.h"
#include "pattern/stream_words.h"

namespace ferry::gpu {
namespace {

constexpr unsigned no_index = ~0U;

__global__ void __launch_bounds__(1024, 1)
    fill_batch_kernel(std::uint64_t* words, const Batch batch, StreamStatus* status) {
    auto* const pairs =
        reinterpret_cast<ulonglong2*>(words + std::uint64_t{blockIdx.x} * batch.words_per_block);
    const std::uint64_t first = (batch.first_block + blockIdx.x) * batch.words_per_block;
    for (unsigned i = 2 * threadIdx.x; i < batch.words_per_block; i += 2 * blockDim.x) {
        pairs[i / 2] = ulonglong2{get_stream_word(batch.pattern, first + i),
                                  get_stream_word(batch.pattern, first + i + 1)};
    }
    if (blockIdx.x == 0 && threadIdx.x == 0) status->signature = StreamStatus::response_signature;
}

__global__ void __launch_bounds__(1024, 1)
    verify_batch_kernel(const std::uint64_t* words, const Batch batch, StreamStatus* status) {
    __shared__ unsigned first_bad_index;
    __shared__ unsigned bad_word_count;
    if (threadIdx.x == 0) {
        first_bad_index = no_index;
        bad_word_count = 0;
    }
    __syncthreads();

    const std::uint64_t* const block = words + std::uint64_t{blockIdx.x} * batch.words_per_block;
    const std::uint64_t block_index = batch.first_block + blockIdx.x;
    const auto get_expected = [&](unsigned index) {
        return get_stream_word(batch.pattern, block_index * batch.words_per_block + index);
    };
    unsigned local_first_index = no_index;
    unsigned local_bad_count = 0;
    const auto compare = [&](unsigned index, std::uint64_t actual) {
        if (actual != get_expected(index) && local_bad_count++ == 0) local_first_index = index;
    };
#pragma unroll 4
    for (unsigned i = 2 * threadIdx.x; i < batch.words_per_block; i += 2 * blockDim.x) {
        const ulonglong2 pair = reinterpret_cast<const ulonglong2*>(block)[i / 2];
        compare(i, pair.x);
        compare(i + 1, pair.y);
    }
    if (local_bad_count > 0) {
        atomicMin(&first_bad_index, local_first_index);
        atomicAdd(&bad_word_count, local_bad_count);
    }
    __syncthreads();

    if (threadIdx.x != 0) return;
    if (blockIdx.x == 0) status->signature = StreamStatus::response_signature;
    atomicAdd(&status->read_count, 1U);
    if (bad_word_count == 0) {
        atomicAdd(&status->ok_count, 1U);
    } else if (const unsigned slot = atomicAdd(&status->bad_count, 1U) - batch.acknowledged_bad_count;
               slot < StreamStatus::max_record_count) {
        status->records[slot] = {block_index, first_bad_index * sizeof *block, get_expected(first_bad_index),
                                 block[first_bad_index], bad_word_count};
    }
}

unsigned get_thread_count(const Batch& batch) {
    return std::clamp(batch.words_per_block / 8 / 64 * 64, 64U, 1024U);
}

}  // namespace

void launch_fill_batch(std::uint64_t* words, const Batch& batch, StreamStatus* status, StreamHandle stream) {
    fill_batch_kernel<<<batch.block_count, get_thread_count(batch), 0, stream>>>(words, batch, status);
}

void launch_verify_batch(const std::uint64_t* words, const Batch& batch, StreamStatus* status,
                         StreamHandle stream) {
    verify_batch_kernel<<<batch.block_count, get_thread_count(batch), 0, stream>>>(words, batch, status);
}

}  // namespace ferry::gpu
