#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "core/operands.h"
#include "core/partition.h"
#include "ferry/units.h"

namespace ferry::host {

enum class CpuKernel : std::uint8_t {
    cached,        ///< ordinary loads and stores
    stream,        ///< prefetching and non-temporal stores
    stream_pages,  ///< `stream` over four interleaved pages: Intel's prefetchers stop at page ends
    memcpy,        ///< the C library's; only for one source and one destination
};

/// Transfers `word_range` on this thread. With no destination, returns the sum of the words read.
std::uint32_t transfer_range(const Operands& operands, WordRange word_range, CpuKernel kernel);

/// Returns the SIMD instruction set in use, such as "AVX2".
std::string get_instruction_set();

/// Calls `work` on each chunk of `word_range` while `should_continue` returns true, so that a thread can be
/// canceled promptly. Chunks are large because memcpy selects its algorithm by size.
template <typename Predicate, typename Work>
void for_each_chunk(WordRange word_range, Predicate should_continue, Work work) {
    constexpr std::uint64_t words_per_chunk = words_in(512_MiB);
    for (std::uint64_t first = word_range.first; first < word_range.end() && should_continue();
         first += words_per_chunk) {
        work(WordRange{first, std::min(words_per_chunk, word_range.end() - first)});
    }
}

}  // namespace ferry::host
