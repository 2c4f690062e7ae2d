#pragma once

#include <cstdint>

#include "core/buffer.h"
#include "core/partition.h"
#include "pattern/pattern.h"

namespace ferry {

/// Writes `range` of a pattern whose word 0 is at `words`. Streaming stores bypass the caches.
void fill_word_range(std::uint32_t* words, WordRange range, const Pattern& pattern, bool is_streaming);

VerifyResult verify_word_range(const std::uint32_t* words, WordRange range, const Pattern& pattern);

/// Verifies `range` and inverts it, so that the next pass must rewrite it. Stops inverting at a mismatch, and
/// computes no checksum. A non-null `source` already holds the pattern, which avoids generating it.
VerifyResult verify_and_poison_word_range(std::uint32_t* words, WordRange range, const Pattern& pattern,
                                          const std::uint32_t* source, bool is_streaming);

/// Adds `next` to `total`, whose ranges must precede it.
void merge_verify_result(VerifyResult& total, const VerifyResult& next);

}  // namespace ferry
