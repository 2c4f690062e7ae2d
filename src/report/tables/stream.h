#pragma once

#include "report/schema.h"

namespace ferry::keys {
inline constexpr TimeKey time_s{"time_s", "Time"};
inline constexpr CountKey blocks_written{"blocks_written", "Written"};
inline constexpr CountKey blocks_read{"blocks_read", "Read"};
inline constexpr CountKey blocks_ok{"blocks_ok", "Good"};
inline constexpr CountKey blocks_error{"blocks_error", "Bad"};
inline constexpr CountKey block{"block", "Block"};
inline constexpr CountKey offset{"offset", "First offset"};
inline constexpr TextKey expected{"expected", "Expected"};
inline constexpr TextKey actual{"found", "Actual"};
inline constexpr TextKey differing_bits{"differing_bits", "Differing bits"};
}  // namespace ferry::keys

namespace ferry::tables {
inline const TableSchema stream{
    "stream",
    {as_identity(keys::direction), keys::time_s, as_counter(keys::blocks_written),
     as_counter(keys::blocks_read), as_counter(keys::blocks_ok), as_counter(keys::blocks_error),
     as_metric(keys::bytes_per_s.with_title("Average"), {.noise_bound_key = keys::min_bytes_per_s.name}),
     keys::min_bytes_per_s, keys::max_bytes_per_s, as_identity(keys::device),
     as_identity(keys::bytes.with_title("Block")), keys::status, keys::verified, keys::reason,
     keys::skip_cause}};
inline const TableSchema bad_blocks{"bad_blocks",
                                    {keys::direction, keys::block, keys::bad_words, keys::offset,
                                     keys::expected, keys::actual, keys::differing_bits, keys::device}};
inline const TableSchema timeline{
    "timeline",
    {keys::direction, keys::time_s, as_counter(keys::blocks_written), as_counter(keys::blocks_read),
     as_counter(keys::blocks_ok), as_counter(keys::blocks_error), keys::bytes_per_s.with_title("Current"),
     keys::device}};
}  // namespace ferry::tables
