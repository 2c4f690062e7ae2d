#pragma once

#include <cstdint>

#include "ferry/options/stream_enums.h"

// Device code includes this header.
namespace ferry {

struct BadBlock {
    std::uint64_t block_index;
    std::uint64_t offset;  ///< of the first bad word, in bytes from the block's start
    std::uint64_t expected;
    std::uint64_t actual;
    std::uint64_t bad_word_count;  ///< zero if the verifier cannot locate the corruption
};

/// The verifier's counters. The first fields have the layout of an FPGA image's status, and wrap as those do.
struct StreamStatus {
    static constexpr std::uint32_t request_signature = 0xBB66;
    static constexpr std::uint32_t response_signature = 0xAA55;
    static constexpr std::uint32_t max_record_count = 8;

    std::uint32_t signature = request_signature;
    std::uint32_t read_count = 0;
    std::uint32_t ok_count = 0;
    std::uint32_t bad_count = 0;
    /// The first bad blocks after `Batch::acknowledged_bad_count`.
    BadBlock records[max_record_count]{};  // NOLINT(*-avoid-c-arrays)
};

/// Consecutive blocks of a stream.
struct Batch {
    std::uint64_t first_block = 0;
    std::uint32_t block_count = 0;
    std::uint32_t words_per_block = 0;  ///< 64-bit words
    StreamPattern pattern = StreamPattern::counter;
    std::uint32_t acknowledged_bad_count = 0;  ///< `bad_count` in the last status that the host read
    std::uint32_t dropped_block_count = 0;     ///< injects a fault: the first blocks are not copied
    bool needs_status = true;
};

}  // namespace ferry
