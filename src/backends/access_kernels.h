#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace ferry::window {

/// Loops that access memory with one instruction of `width` bytes. Addresses and sizes are multiples of 64.
struct AccessKernels {
    int width = 0;
    bool is_streaming = false;
    /// Returns the XOR of all 64-bit words. Null, like `copy_from`, if the CPU has no such load.
    std::uint64_t (*compute_checksum)(const std::byte* window, std::size_t size) = nullptr;
    void (*copy_from)(std::byte* host, const std::byte* window, std::size_t size) = nullptr;
    void (*fill)(std::byte* window, std::size_t size, std::uint64_t word) = nullptr;
    void (*copy_to)(std::byte* window, const std::byte* host, std::size_t size) = nullptr;
};

inline constexpr std::size_t line_size = 64;

/// Returns the kernels that this CPU supports: temporal ones by increasing width, then non-temporal ones.
std::vector<AccessKernels> list_access_kernels();

/// Copies with `rep movsb`, whose access widths the CPU chooses. Null on other architectures.
extern void (*const string_copy)(std::byte* destination, const std::byte* source, std::size_t size);

}  // namespace ferry::window
