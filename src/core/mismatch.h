#pragma once

#include <string>
#include <string_view>

#include "core/buffer.h"
#include "core/stream_status.h"

namespace ferry {

/// Returns "3 bad words, the first at offset 8: expected 0x..., actual 0x... (bit 13 flipped)". A non-empty
/// `cause` replaces the text in parentheses. `result.first_mismatch` must be set.
std::string describe_mismatch(const VerifyResult& result, std::string_view cause = {});
/// Returns "block 7 has 3 bad words, ...", in the same format.
std::string describe_bad_block(const BadBlock& block);

}  // namespace ferry
