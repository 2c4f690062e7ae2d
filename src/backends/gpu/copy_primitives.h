#pragma once

// The per-thread operations of the transfer kernels. Only device code includes this file.

#include <type_traits>

#include "backends/gpu/device_code.h"

namespace ferry::gpu {

enum class Operation : std::uint8_t { read, write, copy, sum };

__device__ inline unsigned add_as_floats(unsigned lhs, unsigned rhs) {
    return float_to_bits(bits_to_float(lhs) + bits_to_float(rhs));
}
__device__ inline uint4 add_as_floats(uint4 lhs, uint4 rhs) {
    return {add_as_floats(lhs.x, rhs.x), add_as_floats(lhs.y, rhs.y), add_as_floats(lhs.z, rhs.z),
            add_as_floats(lhs.w, rhs.w)};
}

__device__ inline unsigned sum_words(unsigned word) { return word; }
__device__ inline unsigned sum_words(uint4 words) { return words.x + words.y + words.z + words.w; }

__device__ inline void set_ramp(unsigned& word, unsigned first) { word = first; }
__device__ inline void set_ramp(uint4& words, unsigned first) {
    words = uint4{first, first + ramp_step, first + 2 * ramp_step, first + 3 * ramp_step};
}

/// Transfers up to `unroll` units, `stride` words apart, from word `first`. All loads of a source are in
/// flight before the first is used. Returns the sum of the words for `Operation::read`.
template <Operation operation, typename Unit, int unroll>
__device__ unsigned transfer_units(const Operands& operands, std::uint64_t first, unsigned stride,
                                   int count = unroll) {
    Unit units[unroll];  // NOLINT(*-avoid-c-arrays): registers
    const auto for_each_unit = [&](auto action) {
#pragma unroll
        for (int i = 0; i < unroll; ++i) {
            if (i < count) action(units[i], static_cast<std::uint64_t>(stride) * i);
        }
    };
    const auto load_source = [&](int source, std::uint64_t offset) {
        return load_streaming(reinterpret_cast<const Unit*>(operands.sources[source] + first + offset));
    };

    unsigned checksum = 0;
    if constexpr (operation == Operation::read) {
#pragma unroll 1
        for (int source = 0; source < operands.source_count; ++source) {
            for_each_unit([&](Unit& unit, std::uint64_t offset) { unit = load_source(source, offset); });
            for_each_unit([&](Unit& unit, std::uint64_t) { checksum += sum_words(unit); });
        }
    } else if constexpr (operation == Operation::write) {
        for_each_unit([&](Unit& unit, std::uint64_t offset) {
            set_ramp(unit, get_ramp_word(operands.seed, first + offset));
        });
    } else {
        for_each_unit([&](Unit& unit, std::uint64_t offset) { unit = load_source(0, offset); });
    }
    if constexpr (operation == Operation::sum) {
#pragma unroll 1
        for (int source = 1; source < operands.source_count; ++source) {
            for_each_unit([&](Unit& unit, std::uint64_t offset) {
                unit = add_as_floats(unit, load_source(source, offset));
            });
        }
    }
    if constexpr (operation != Operation::read) {
#pragma unroll 1
        for (int destination = 0; destination < operands.destination_count; ++destination) {
            for_each_unit([&](Unit& unit, std::uint64_t offset) {
                store_streaming(reinterpret_cast<Unit*>(operands.destinations[destination] + first + offset),
                                unit);
            });
        }
    }
    return checksum;
}

/// Splits `range` into an aligned body and an unaligned head and tail.
__device__ inline AlignedRanges align_range(const Operands& operands, WordRange range) {
    return split_aligned(operands.destination_count == 0 ? operands.sources[0] : operands.destinations[0],
                         range, line_words, vector_words);
}

/// Transfers the head and tail with the threads of one block.
template <Operation operation>
__device__ unsigned transfer_edge_words(const Operands& operands, const AlignedRanges& ranges) {
    unsigned checksum = 0;
    for_each_edge_word(ranges, [&](std::uint64_t index) {
        checksum += transfer_units<operation, unsigned, 1>(operands, index, 0);
    });
    return checksum;
}

/// Calls `callback` with the transfer's operation as a constant.
template <typename Callback>
auto dispatch_operation(const Operands& operands, Callback callback) {
    if (operands.destination_count == 0)
        return callback(std::integral_constant<Operation, Operation::read>{});
    if (operands.source_count == 0) return callback(std::integral_constant<Operation, Operation::write>{});
    if (operands.source_count == 1) return callback(std::integral_constant<Operation, Operation::copy>{});
    return callback(std::integral_constant<Operation, Operation::sum>{});
}

}  // namespace ferry::gpu
