#pragma once

#include <cstdint>

#include "backends/gpu/runtime_api.h"
#include "core/operands.h"
#include "core/stream_status.h"
#include "pattern/pattern.h"

/// Host-side entry points of the kernels. Launches use the current GPU; GetLastError reports their errors.
namespace ferry::gpu {

/// Device memory for one launch, initially zero.
struct PassCounters {
    unsigned next_ticket;
    unsigned checksum;
    // For a pointer chase: its current index, and its cycles without and with the handoffs between blocks.
    unsigned chase_index;
    unsigned long long load_cycles;
    unsigned long long total_cycles;
};

struct LaunchParameters {
    Operands operands;
    int block_count = 1;
    PassCounters* counters = nullptr;
    int* processor_ids = nullptr;  ///< receives the SM id of each block
    StreamHandle stream = nullptr;
};

/// Loads and stores of 16 bytes, `unroll` of them in flight in each thread.
struct VectorKernelConfig {
    int thread_count = 1024;
    int unroll = 8;
    /// Blocks acquire tiles from an atomic counter instead of round-robin. That keeps the GPU's accesses
    /// close together in memory, and costs one round trip per tile.
    bool is_dynamic = false;
    int shared_bytes = 0;  ///< reserved only to keep other blocks off the SM
};

/// 16-byte accesses with explicit strides, in words, between adjacent unroll steps, wavefronts and blocks.
struct StridedKernelConfig {
    static constexpr int max_unroll = 8;

    int thread_count = 0;
    unsigned unroll = 0;
    unsigned unroll_stride = 0;
    unsigned wave_stride = 0;
    unsigned block_stride = 0;
    unsigned iteration_words = 0;
    std::uint64_t slice_unit = 0;  ///< in words; zero if all blocks stride through the full range
    int shared_bytes = 0;
    int chiplet = 0;
    int chiplet_count = 1;  ///< 1 if any chiplet may be used
};

struct ChaseKernelConfig {
    std::uint32_t load_count = 0;
    std::uint32_t index_mask = 0;
    std::uint32_t start_index = 0;
};

/// Bulk asynchronous copies through `stage_count` buffers in shared memory, issued by one thread per block.
struct BulkKernelConfig {
    static constexpr int max_stage_count = 14;

    int stage_count = max_stage_count;
    int stage_bytes = 16 * 1024;
    int shared_bytes = 0;  ///< more than half of an SM's, so that each block has its own SM
    bool is_dynamic = false;
};

/// The driver loads a kernel on its first launch, and may wait for running kernels to do so. The start
/// barrier is a running kernel, so load before enqueuing it.
Result load_kernel(const Operands& operands, const VectorKernelConfig& config);
Result load_kernel(const Operands& operands, const BulkKernelConfig& config);
Result load_kernel(const Operands& operands, const StridedKernelConfig& config);
Result load_kernel(const Operands& operands, const ChaseKernelConfig& config);
void launch_kernel(const LaunchParameters& parameters, const VectorKernelConfig& config);
void launch_kernel(const LaunchParameters& parameters, const BulkKernelConfig& config);
void launch_kernel(const LaunchParameters& parameters, const StridedKernelConfig& config);
void launch_kernel(const LaunchParameters& parameters, const ChaseKernelConfig& config);

/// Device memory, initially zero.
struct VerifyCounters {
    unsigned long long inverted_first_bad_index;  ///< inverted, so that zero means none
    unsigned long long bad_word_count;
    unsigned checksum;
};

void launch_fill(std::uint32_t* words, std::uint64_t word_count, const Pattern& pattern, int block_count,
                 StreamHandle stream);
void launch_verify(const std::uint32_t* words, std::uint64_t word_count, const Pattern& pattern,
                   VerifyCounters* counters, int block_count, StreamHandle stream);

/// Device memory, initially zero, that accumulates over launches.
struct PassVerifyCounters {
    /// The inverted index of the first bad word in the high half, and its actual value in the low half.
    unsigned long long first_mismatch;
    unsigned long long bad_word_count;
};

Result load_verify_and_poison();
/// Compares `words` with `pattern`, and overwrites them with its inverse.
void launch_verify_and_poison(std::uint32_t* words, std::uint32_t word_count, const Pattern& pattern,
                              PassVerifyCounters* counters, int block_count, StreamHandle stream);

/// Blocks `stream` until `*word`, in pinned memory, equals `ticket`, or for about one second.
void launch_barrier_wait(const volatile unsigned* word, unsigned ticket, StreamHandle stream);

/// Flags in pinned memory, each on its own cache lines.
struct DoorbellFlags {
    alignas(128) volatile unsigned request = 0;
    alignas(128) volatile unsigned response = 0;
    alignas(128) volatile unsigned stop = 0;
};

/// A packet is copied from `source` to `device_buffer`, then to `destination`. `source` or `destination` may
/// be null.
struct PacketBuffers {
    const void* source = nullptr;
    void* device_buffer = nullptr;
    void* destination = nullptr;
    unsigned vector_count = 0;  ///< in units of 16 bytes
};

void launch_packet(const PacketBuffers& buffers, StreamHandle stream);

/// Transfers packets numbered from `first_sequence` until `flags->stop` is set or none arrives for about ten
/// seconds. With `uses_doorbell`, `flags` signals each packet in both directions; otherwise the lowest bit of
/// each word does, where possible.
void launch_persistent_kernel(const PacketBuffers& buffers, DoorbellFlags* flags, bool uses_doorbell,
                              unsigned first_sequence, StreamHandle stream);

void launch_fill_batch(std::uint64_t* words, const Batch& batch, StreamStatus* status, StreamHandle stream);
void launch_verify_batch(const std::uint64_t* words, const Batch& batch, StreamStatus* status,
                         StreamHandle stream);

}  // namespace ferry::gpu
