#include "core/mismatch.h"

#include <fmt/format.h>

#include <bit>

#include "core/strings.h"

namespace ferry {
namespace {

std::string format_differing_bits(std::uint64_t bits) {
    if (std::has_single_bit(bits)) return fmt::format("bit {} flipped", std::countr_zero(bits));
    return fmt::format("{} bits differ: 0x{:x}", std::popcount(bits), bits);
}

template <typename Word>
std::string format_mismatch(std::uint64_t bad_word_count, std::uint64_t offset, Word expected, Word actual,
                            std::string_view cause = {}) {
    return fmt::format("{0}, the first at offset {1}: expected 0x{2:0{4}x}, actual 0x{3:0{4}x} ({5})",
                       format_count(bad_word_count, "bad word"), offset, expected, actual, 2 * sizeof(Word),
                       cause.empty() ? format_differing_bits(expected ^ actual) : std::string(cause));
}

}  // namespace

std::string describe_mismatch(const VerifyResult& result, std::string_view cause) {
    const Mismatch first = result.first_mismatch.value_or(Mismatch{});
    return format_mismatch(result.bad_word_count, first.offset.count, first.expected, first.actual, cause);
}

std::string describe_bad_block(const BadBlock& block) {
    if (block.bad_word_count == 0)
        return fmt::format("block {} was reported bad, but is intact in device memory", block.block_index);
    return fmt::format("block {} has {}", block.block_index,
                       format_mismatch(block.bad_word_count, block.offset, block.expected, block.actual));
}

}  // namespace ferry
