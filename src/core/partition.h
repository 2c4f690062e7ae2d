#pragma once

#include <cstdint>

#include "core/host_device.h"

namespace ferry {

struct WordRange {
    std::uint64_t first = 0;
    std::uint64_t count = 0;

    [[nodiscard]] FERRY_PORTABLE std::uint64_t end() const { return first + count; }
};

/// Returns partition `index` of `worker_count` over `word_count` words, split at multiples of `unit`.
/// Partitions differ by at most one unit, and those beyond the number of units are empty.
FERRY_PORTABLE WordRange partition_range(std::uint64_t word_count, std::uint64_t unit,
                                         std::uint64_t worker_count, std::uint64_t index) {
    const std::uint64_t unit_count = (word_count + unit - 1) / unit;
    const std::uint64_t active_count = unit_count < worker_count ? unit_count : worker_count;
    if (index >= active_count) return {word_count, 0};
    const std::uint64_t min_units = unit_count / active_count;
    // The last unit may be short, so the remainder goes to the last workers.
    const std::uint64_t first_larger = active_count - unit_count % active_count;
    const std::uint64_t first =
        (index * min_units + (index > first_larger ? index - first_larger : 0)) * unit;
    const std::uint64_t count = (index < first_larger ? min_units : min_units + 1) * unit;
    return {first, first + count > word_count ? word_count - first : count};
}

/// A range split for vector accesses: single words up to an aligned address, whole groups, and the rest.
struct AlignedRanges {
    WordRange head;
    WordRange body;
    WordRange tail;
};

FERRY_PORTABLE AlignedRanges split_aligned(const std::uint32_t* words, WordRange range,
                                           std::uint64_t alignment_words, std::uint64_t group_words) {
    const std::uint64_t start = reinterpret_cast<std::uintptr_t>(words) / sizeof *words + range.first;
    const std::uint64_t padding = (alignment_words - start % alignment_words) % alignment_words;
    const WordRange head{range.first, padding < range.count ? padding : range.count};
    const WordRange body{head.end(), (range.count - head.count) / group_words * group_words};
    return {head, body, {body.end(), range.end() - body.end()}};
}

}  // namespace ferry
