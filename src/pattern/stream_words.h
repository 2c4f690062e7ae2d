#pragma once

#include <cstdint>

#include "core/host_device.h"
#include "core/stream_status.h"

// Replaces the 64-bit stream index `word` with the value at that index. It is a macro so that the OpenCL C
// source can include it as text. Each step is invertible, so neither pattern repeats.
#define FERRY_MAKE_STREAM_WORD(word, random) \
    (word) += 0xA0000000U;                   \
    if (random) {                            \
        (word) *= 0x9E3779B97F4A7C15UL;      \
        (word) ^= (word) >> 32U;             \
        (word) *= 0xD6E8FEB86659FD93UL;      \
        (word) ^= (word) >> 29U;             \
    }

namespace ferry {

FERRY_PORTABLE std::uint64_t get_stream_word(StreamPattern pattern, std::uint64_t index) {
    FERRY_MAKE_STREAM_WORD(index, pattern == StreamPattern::random)
    return index;
}

}  // namespace ferry
