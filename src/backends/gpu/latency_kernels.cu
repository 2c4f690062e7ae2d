// Single-block kernels that transfer a small packet: one launched per packet, and one persistent.

#include <algorithm>

#include "backends/gpu/device_code.h"

namespace ferry::gpu {
namespace {

/// Transfers this thread's vectors. `receive` reads one source vector, and returns false to abort.
template <typename Receive>
__device__ bool forward_packet(const PacketBuffers& buffers, Receive receive) {
    auto* const device_vectors = static_cast<uint4*>(buffers.device_buffer);
    for (unsigned i = threadIdx.x; i < buffers.vector_count; i += blockDim.x) {
        uint4 words{};
        if (buffers.source == nullptr) {
            words = load_volatile(device_vectors + i);
        } else {
            if (!receive(static_cast<const uint4*>(buffers.source) + i, words)) return false;
            store_write_through(device_vectors + i, words);
        }
        if (buffers.destination != nullptr)
            store_write_through(static_cast<uint4*>(buffers.destination) + i, words);
    }
    return true;
}

__device__ bool receive_immediately(const uint4* address, uint4& words) {
    words = load_volatile(address);
    return true;
}

__global__ void __launch_bounds__(1024, 1) packet_kernel(const PacketBuffers buffers) {
    forward_packet(buffers, receive_immediately);
}

/// Returns false on a stop request or a timeout. Reading the stop flag adds latency, so only long waits do.
template <typename Predicate>
__device__ bool wait_until(const DoorbellFlags& flags, Predicate is_ready) {
    constexpr long long max_cycles = 20'000'000'000;
    const long long start = clock64();
    for (unsigned poll_count = 1; !is_ready(); ++poll_count) {
        if (poll_count % 512 == 0 && (flags.stop != 0 || clock64() - start > max_cycles)) return false;
    }
    return true;
}

__device__ bool has_phase(uint4 words, unsigned sequence) {
    return (((words.x ^ sequence) | (words.y ^ sequence) | (words.z ^ sequence) | (words.w ^ sequence)) &
            1U) == 0;
}

__global__ void __launch_bounds__(1024, 1)
    persistent_kernel(const PacketBuffers buffers, DoorbellFlags* flags, bool uses_doorbell,
                      unsigned first_sequence) {
    const bool waits_for_request = uses_doorbell || buffers.source == nullptr;
    const bool writes_response = uses_doorbell || buffers.destination == nullptr;
    for (unsigned sequence = first_sequence;; ++sequence) {
        // Only one thread polls, since reads of one host address are serialized.
        const bool has_request = !waits_for_request || threadIdx.x != 0 ||
                                 wait_until(*flags, [&] { return flags->request == sequence; });
        if (waits_for_request && __syncthreads_and(static_cast<int>(has_request)) == 0) return;

        const bool is_forwarded = forward_packet(buffers, [&](const uint4* address, uint4& words) {
            if (uses_doorbell) return receive_immediately(address, words);
            return wait_until(*flags, [&] { return has_phase(words = load_volatile(address), sequence); });
        });
        if (uses_doorbell && buffers.destination != nullptr) __threadfence_system();
        if (__syncthreads_and(static_cast<int>(is_forwarded)) == 0) return;
        if (writes_response && threadIdx.x == 0) flags->response = sequence;
        // Makes the packet visible to the kernel that reads it back for verification.
        __threadfence();
    }
}

unsigned get_thread_count(const PacketBuffers& buffers) {
    return std::min(1024U, (buffers.vector_count + 63) / 64 * 64);
}

}  // namespace

void launch_packet(const PacketBuffers& buffers, StreamHandle stream) {
    packet_kernel<<<1, get_thread_count(buffers), 0, stream>>>(buffers);
}

void launch_persistent_kernel(const PacketBuffers& buffers, DoorbellFlags* flags, bool uses_doorbell,
                              unsigned first_sequence, StreamHandle stream) {
    persistent_kernel<<<1, get_thread_count(buffers), 0, stream>>>(buffers, flags, uses_doorbell,
                                                                   first_sequence);
}

}  // namespace ferry::gpu
