#pragma once

#include <cstdint>
#include <span>

#include "core/stream_status.h"

namespace ferry {

/// `words` is aligned to 64 bytes, and blocks are multiples of that. Streaming stores bypass the caches.
void fill_batch(std::uint64_t* words, const Batch& batch, bool is_streaming);

/// Counts each block as good or bad, and records the bad ones.
void verify_batch(const std::uint64_t* words, const Batch& batch, StreamStatus& status);

/// Returns whether the lowest bit of every word equals that of `sequence`. A device may write `packet`
/// concurrently.
bool has_phase(std::span<const std::uint32_t> packet, std::uint32_t sequence);

}  // namespace ferry
