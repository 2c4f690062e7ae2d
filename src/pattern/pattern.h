#pragma once

#include <cstdint>

#include "core/host_device.h"

namespace ferry {

enum class PatternKind : std::uint8_t {
    bits,      ///< 32 pseudo-random bits, for copies
    floats,    ///< the ordered sum of `term_count` pseudo-random floats, with seeds from `seed` upward
    ramp,      ///< one addition per word, so that generating it never slows a write-only transfer
    repeated,  ///< the first `period` words of `cycle`, repeated
    chain,     ///< `period` links, each holding the index of the next; see pointer_chase.h
};

inline constexpr std::uint32_t max_cycle_words = 128;
/// The largest cache line size in words, so that no load of a chase hits the line of the previous one.
inline constexpr std::uint32_t link_words = 32;

/// The expected contents of a range as a function of seed and index, so that verification needs no copy.
struct Pattern {
    PatternKind kind = PatternKind::bits;
    std::uint32_t seed = 0;
    std::uint32_t term_count = 1;
    std::uint32_t flipped_bits = 0;
    std::uint32_t period = 1;
    std::uint32_t cycle[max_cycle_words]{};  // NOLINT(*-avoid-c-arrays): device code indexes it

    /// Returns the bitwise inverse, so that a word that a transfer did not write fails verification.
    [[nodiscard]] Pattern make_poison() const {
        Pattern inverse = *this;
        inverse.flipped_bits = ~flipped_bits;
        return inverse;
    }
};

inline constexpr std::uint32_t ramp_step = 0x9E3779B9U;

/// A bijection, so that no word repeats within 16 GiB.
FERRY_PORTABLE std::uint32_t hash_word(std::uint32_t value) {
    value *= 0x9E3779B1U;
    value ^= value >> 15U;
    value *= 0x85EBCA6BU;
    return value ^ (value >> 13U);
}

/// Folds a word's index into 32 bits. Positions are consecutive between multiples of 2^32.
FERRY_PORTABLE std::uint32_t fold_index(std::uint64_t index) {
    return static_cast<std::uint32_t>(index) + static_cast<std::uint32_t>(index >> 32U) * 0x632BE5ABU;
}

FERRY_PORTABLE std::uint32_t get_random_word(std::uint32_t seed, std::uint32_t position) {
    return hash_word(position + hash_word(seed));
}

FERRY_PORTABLE float bits_to_float(std::uint32_t bits) {
    float value = 0;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

/// Returns a magnitude in [1, 2), so that sums are never subnormal, infinite or NaN, where processors differ.
FERRY_PORTABLE float get_float_term(std::uint32_t seed, std::uint32_t position) {
    return bits_to_float((get_random_word(seed, position) & 0x807FFFFFU) | 0x3F800000U);
}

FERRY_PORTABLE std::uint32_t float_to_bits(float value) {
    std::uint32_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

FERRY_PORTABLE std::uint32_t get_ramp_word(std::uint32_t seed, std::uint64_t index) {
    return hash_word(seed) + static_cast<std::uint32_t>(index) * ramp_step;
}

/// Writes `count` words from index `first`; they must not cross a multiple of 2^32. Each loop is simple
/// enough to be vectorized.
FERRY_PORTABLE void generate_words(const Pattern& pattern, std::uint64_t first, std::uint32_t count,
                                   std::uint32_t* __restrict words) {
    const std::uint32_t position = fold_index(first);
    const std::uint32_t seed = pattern.seed;
    const std::uint32_t flipped = pattern.flipped_bits;
    switch (pattern.kind) {
        case PatternKind::bits:
            for (std::uint32_t i = 0; i < count; ++i)
                words[i] = get_random_word(seed, position + i) ^ flipped;
            break;
        case PatternKind::ramp:
            for (std::uint32_t i = 0; i < count; ++i) {
                words[i] = get_ramp_word(seed, static_cast<std::uint32_t>(first) + i) ^ flipped;
            }
            break;
        case PatternKind::floats:
            for (std::uint32_t i = 0; i < count; ++i) words[i] = 0;
            for (std::uint32_t term = 0; term < pattern.term_count; ++term) {
                for (std::uint32_t i = 0; i < count; ++i) {
                    words[i] =
                        float_to_bits(bits_to_float(words[i]) + get_float_term(seed + term, position + i));
                }
            }
            for (std::uint32_t i = 0; i < count; ++i) words[i] ^= flipped;
            break;
        case PatternKind::repeated:
            for (std::uint32_t i = 0, cycle_index = static_cast<std::uint32_t>(first % pattern.period);
                 i < count; ++i) {
                words[i] = pattern.cycle[cycle_index] ^ flipped;
                if (++cycle_index == pattern.period) cycle_index = 0;
            }
            break;
        case PatternKind::chain:
            for (std::uint32_t i = 0; i < count; ++i) {
                words[i] = ((((position + i) / link_words * seed + 1) & (pattern.period - 1)) * link_words) ^
                           flipped;
            }
            break;
    }
}

FERRY_PORTABLE std::uint32_t get_pattern_word(const Pattern& pattern, std::uint64_t index) {
    std::uint32_t word = 0;
    generate_words(pattern, index, 1, &word);
    return word;
}

}  // namespace ferry
