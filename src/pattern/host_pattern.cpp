#include "pattern/host_pattern.h"

#include <algorithm>
#include <array>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pattern/host_pattern.cpp"
#include <hwy/foreach_target.h>
// These headers must follow foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

// Blocks are generated in L1, and are short so that generating one overlaps the memory traffic of the
// previous one.
constexpr std::uint32_t block_words = 256;
constexpr std::uint32_t line_words = 16;
using Block = std::array<std::uint32_t, block_words>;

/// Returns the word count up to the next block boundary in memory, `end` or a multiple of 2^32.
HWY_INLINE std::uint32_t get_block_length(const std::uint32_t* words, std::uint64_t index,
                                          std::uint64_t end) {
    const std::uint64_t block_offset =
        reinterpret_cast<std::uintptr_t>(words + index) / sizeof *words % block_words;
    const std::uint64_t words_until_wrap = (index | 0xFFFFFFFFU) + 1 - index;
    return static_cast<std::uint32_t>(std::min({block_words - block_offset, end - index, words_until_wrap}));
}

void fill_range(std::uint32_t* words, WordRange range, const Pattern& pattern, bool is_streaming) {
    const hn::CappedTag<std::uint32_t, line_words> tag;
    alignas(64) Block block;
    for (std::uint64_t index = range.first; index < range.end();) {
        const std::uint32_t length = get_block_length(words, index, range.end());
        if (is_streaming && length == block_words) {
            generate_words(pattern, index, block_words, block.data());
            for (std::size_t i = 0; i < block_words; i += hn::Lanes(tag)) {
                hn::Stream(hn::Load(tag, &block[i]), tag, words + index + i);
            }
        } else {
            generate_words(pattern, index, length, words + index);
        }
        index += length;
    }
    hwy::FlushStream();
}

VerifyResult verify_range(const std::uint32_t* words, WordRange range, const Pattern& pattern) {
    constexpr std::uint64_t prefetch_words = 2048;
    VerifyResult result;
    alignas(64) Block expected;
    for (std::uint64_t index = range.first; index < range.end();) {
        const std::uint32_t length = get_block_length(words, index, range.end());
        const std::uint32_t* actual = words + index;
        if (index + prefetch_words + block_words <= range.end()) {
            for (std::uint32_t i = 0; i < block_words; i += line_words) {
                __builtin_prefetch(actual + prefetch_words + i, 0, 2);
            }
        }
        generate_words(pattern, index, length, expected.data());
        std::uint32_t difference = 0;
        std::uint32_t sum = 0;
        for (std::uint32_t i = 0; i < length; ++i) {
            difference |= actual[i] ^ expected[i];
            sum += actual[i];
        }
        result.checksum += sum;
        for (std::uint32_t i = 0; difference != 0 && i < length; ++i) {
            if (actual[i] == expected[i]) continue;
            if (result.bad_word_count++ == 0)
                result.first_mismatch = Mismatch{word_size * (index + i), expected[i], actual[i]};
        }
        index += length;
    }
    return result;
}

VerifyResult verify_and_poison(std::uint32_t* words, WordRange range, const Pattern& pattern,
                               const std::uint32_t* source, bool is_streaming) {
    const hn::CappedTag<std::uint32_t, line_words> tag;
    alignas(64) Block generated;
    for (std::uint64_t index = range.first; index < range.end();) {
        const std::uint32_t length = get_block_length(words, index, range.end());
        std::uint32_t* const actual = words + index;
        if (source == nullptr) generate_words(pattern, index, length, generated.data());
        const std::uint32_t* const expected = source == nullptr ? generated.data() : source + index;
        std::uint32_t difference = 0;
        for (std::uint32_t i = 0; i < length; ++i) difference |= actual[i] ^ expected[i];
        if (difference != 0) return verify_range(words, {index, range.end() - index}, pattern);
        if (is_streaming && length == block_words) {
            for (std::size_t i = 0; i < block_words; i += hn::Lanes(tag))
                hn::Stream(hn::Xor(hn::LoadU(tag, expected + i), hn::Set(tag, ~0U)), tag, actual + i);
        } else {
            for (std::uint32_t i = 0; i < length; ++i) actual[i] = ~actual[i];
        }
        index += length;
    }
    if (is_streaming) hwy::FlushStream();
    return {};
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

HWY_EXPORT(fill_range);
HWY_EXPORT(verify_range);
HWY_EXPORT(verify_and_poison);

void fill_word_range(std::uint32_t* words, WordRange range, const Pattern& pattern, bool is_streaming) {
    HWY_DYNAMIC_DISPATCH(fill_range)(words, range, pattern, is_streaming);
}

VerifyResult verify_word_range(const std::uint32_t* words, WordRange range, const Pattern& pattern) {
    return HWY_DYNAMIC_DISPATCH(verify_range)(words, range, pattern);
}

VerifyResult verify_and_poison_word_range(std::uint32_t* words, WordRange range, const Pattern& pattern,
                                          const std::uint32_t* source, bool is_streaming) {
    return HWY_DYNAMIC_DISPATCH(verify_and_poison)(words, range, pattern, source, is_streaming);
}

void merge_verify_result(VerifyResult& total, const VerifyResult& next) {
    if (!total.first_mismatch) total.first_mismatch = next.first_mismatch;
    total.bad_word_count += next.bad_word_count;
    total.checksum += next.checksum;
}

}  // namespace ferry
#endif
