#pragma once

#include <bit>
#include <tuple>

#include "backends/access_kernels.h"

// Files with different -m flags include this, so it must instantiate no function that the linker could merge.
namespace ferry::window {

template <int width>
struct WordOf {
    using Type [[gnu::vector_size(width)]] = std::uint64_t;
};
template <int width>
    requires(width <= 8)
struct WordOf<width> {
    using Words = std::tuple<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>;
    using Type = std::tuple_element_t<std::countr_zero(unsigned{width}), Words>;
};

/// `volatile` keeps a compiler from merging, splitting or dropping an access.
template <int width, bool is_streaming>
class Loops {
public:
    static AccessKernels get_kernels() {
        return {width, is_streaming, compute_checksum, copy_from, fill, copy_to};
    }

private:
    using Word = WordOf<width>::Type;
    using TemporalLoops = Loops<width, false>;
    friend class Loops<width, true>;
    static constexpr std::size_t unroll_count = 8;

    [[gnu::always_inline]] static Word load_word(const std::byte* address) {
        if constexpr (is_streaming) {
            Word word;
            const auto& source = *reinterpret_cast<const Word*>(address);
            if constexpr (width == 16) asm volatile("movntdqa %1, %0" : "=x"(word) : "m"(source));
            if constexpr (width > 16) asm volatile("vmovntdqa %1, %0" : "=v"(word) : "m"(source));
            return word;
        }
        return *reinterpret_cast<const volatile Word*>(address);
    }

    [[gnu::always_inline]] static void store_word(std::byte* address, Word word) {
        if constexpr (is_streaming) {
            auto& destination = *reinterpret_cast<Word*>(address);
            if constexpr (width == 16) asm volatile("movntdq %1, %0" : "=m"(destination) : "x"(word));
            if constexpr (width > 16) asm volatile("vmovntdq %1, %0" : "=m"(destination) : "v"(word));
        } else {
            *reinterpret_cast<volatile Word*>(address) = word;
        }
    }

    /// Calls `step` with the offset of each access, and its index in the unrolled loop.
    template <typename Step>
    [[gnu::always_inline]] static void for_each_offset(std::size_t size, Step step) {
        std::size_t offset = 0;
        for (; offset + unroll_count * width <= size; offset += unroll_count * width) {
#pragma GCC unroll 8
            for (std::size_t i = 0; i < unroll_count; ++i) step(offset + i * width, i);
        }
        if constexpr (unroll_count * width > line_size) {
            for (; offset < size; offset += width) step(offset, 0);
        }
    }

    static std::uint64_t compute_checksum(const std::byte* window, std::size_t size) {
        Word sums[unroll_count]{};  // NOLINT(*-avoid-c-arrays)
        // NOLINTNEXTLINE(*-avoid-c-arrays): std::array would drop the vector's attributes
        for_each_offset(size, [&](std::size_t offset, auto i) { sums[i] ^= load_word(window + offset); });
        std::uint64_t checksum = 0;
#pragma GCC unroll 8
        for (std::size_t i = 0; i < unroll_count; ++i) {
            if constexpr (width <= 8) {
                checksum ^= std::uint64_t{sums[i]} << (i * 8 * width % 64);
            } else if (i > 0) {
                sums[0] ^= sums[i];
            }
        }
        if constexpr (width > 8) {
#pragma GCC unroll 8
            for (int lane = 0; lane < width / 8; ++lane) checksum ^= sums[0][lane];
        }
        return checksum;
    }

    static void fill(std::byte* window, std::size_t size, std::uint64_t word) {
        for_each_offset(size, [&](std::size_t offset, [[maybe_unused]] std::size_t i) {
            if constexpr (width <= 8) {
                store_word(window + offset, static_cast<Word>(word >> (i * 8 * width % 64)));
            } else {
                store_word(window + offset, Word{} + word);
            }
        });
    }

    static void copy_from(std::byte* host, const std::byte* window, std::size_t size) {
        for_each_offset(size, [&](std::size_t offset, std::size_t /*i*/) {
            TemporalLoops::store_word(host + offset, load_word(window + offset));
        });
    }

    static void copy_to(std::byte* window, const std::byte* host, std::size_t size) {
        for_each_offset(size, [&](std::size_t offset, std::size_t /*i*/) {
            store_word(window + offset, TemporalLoops::load_word(host + offset));
        });
    }
};

/// These require a CPU with AVX and AVX-512F respectively.
AccessKernels get_avx_kernels(bool is_streaming);
AccessKernels get_avx512_kernels(bool is_streaming);

}  // namespace ferry::window
