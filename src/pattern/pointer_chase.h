#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "ferry/plan.h"
#include "pattern/pattern.h"

namespace ferry {

/// A chain of dependent loads that measures memory latency.
class PointerChase {
public:
    explicit PointerChase(Bytes size)
        : link_count_(static_cast<std::uint32_t>(
              std::max<std::uint64_t>(1, std::bit_ceil(words_in(size)) / link_words))),
          load_count_(static_cast<std::uint32_t>(
              std::clamp<std::uint64_t>(words_in(size) / link_words, 1, max_load_count))) {}

    /// Modulo a power of two, any multiplier congruent to 1 modulo 4 visits every link.
    [[nodiscard]] Pattern make_pattern(Access access) const {
        return {.kind = PatternKind::chain,
                .seed = access == Access::chase_in_order ? 1 : 0x2C9277B5U,
                .period = link_count_};
    }

    /// Returns the number of loads in one pass.
    [[nodiscard]] std::uint32_t get_load_count() const { return load_count_; }
    /// Returns a mask that keeps the indices of a corrupted chain within the buffer.
    [[nodiscard]] std::uint32_t get_index_mask() const { return (link_count_ - 1) * link_words; }
    /// Passes start far apart, so that a pass does not hit the lines that the previous one cached.
    [[nodiscard]] std::uint32_t get_start_index(std::uint32_t pass_index) const {
        return hash_word(pass_index) & get_index_mask();
    }

    /// Runs one pass and returns the sum of its words. `load` returns the word at an index.
    template <typename Load>
    [[nodiscard]] std::uint32_t run_pass(std::uint32_t start, Load load) const {
        std::uint32_t sum = 0;
        for (std::uint32_t load_index = 0, index = start; load_index < load_count_; ++load_index)
            sum += index = load(index & get_index_mask());
        return sum;
    }

private:
    static constexpr std::uint64_t max_load_count = 16384;

    std::uint32_t link_count_;
    std::uint32_t load_count_;
};

}  // namespace ferry
