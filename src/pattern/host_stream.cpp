#include "pattern/host_stream.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "pattern/stream_words.h"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pattern/host_stream.cpp"
#include <hwy/foreach_target.h>
// These headers must follow foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

constexpr std::uint64_t line_words = 8;
/// Chunks are short, so that generating one overlaps the memory traffic of the previous one.
constexpr std::uint64_t chunk_words = 128;

template <StreamPattern pattern>
HWY_INLINE void generate_stream_words(std::uint64_t* __restrict words, std::uint64_t first,
                                      std::uint64_t count) {
    for (std::uint64_t i = 0; i < count; ++i) words[i] = get_stream_word(pattern, first + i);
}

template <StreamPattern pattern>
void fill_stream_words(std::uint64_t* words, std::uint64_t first, std::uint64_t count, bool is_streaming) {
    const hn::CappedTag<std::uint64_t, line_words> tag;
    alignas(64) std::array<std::uint64_t, chunk_words> chunk;
    std::uint64_t offset = 0;
    for (; is_streaming && offset + chunk_words <= count; offset += chunk_words) {
        generate_stream_words<pattern>(chunk.data(), first + offset, chunk_words);
        for (std::size_t i = 0; i < chunk_words; i += hn::Lanes(tag))
            hn::Stream(hn::Load(tag, &chunk[i]), tag, words + offset + i);
    }
    generate_stream_words<pattern>(words + offset, first + offset, count - offset);
    hwy::FlushStream();
}

template <StreamPattern pattern>
bool matches_pattern(const std::uint64_t* words, std::uint64_t first, std::uint64_t count) {
    constexpr std::uint64_t prefetch_words = 1024;
    std::uint64_t difference = 0;
    for (std::uint64_t offset = 0; offset < count; offset += chunk_words) {
        const std::uint64_t end = std::min(count, offset + chunk_words);
        // A prefetch past the end of a buffer is harmless.
        for (std::uint64_t i = offset; i < end; i += line_words)
            __builtin_prefetch(words + i + prefetch_words, 0, 2);
        for (std::uint64_t i = offset; i < end; ++i)
            difference |= words[i] ^ get_stream_word(pattern, first + i);
    }
    return difference == 0;
}

void fill_blocks(std::uint64_t* words, const Batch& batch, bool is_streaming) {
    const auto fill = batch.pattern == StreamPattern::counter ? fill_stream_words<StreamPattern::counter>
                                                              : fill_stream_words<StreamPattern::random>;
    const std::uint64_t block_words = batch.words_per_block;
    fill(words, batch.first_block * block_words, batch.block_count * block_words, is_streaming);
}

bool verify_block(const std::uint64_t* words, const Batch& batch, std::uint64_t block) {
    const auto matches = batch.pattern == StreamPattern::counter ? matches_pattern<StreamPattern::counter>
                                                                 : matches_pattern<StreamPattern::random>;
    return matches(words, block * batch.words_per_block, batch.words_per_block);
}

std::uint32_t find_differing_bits(const std::uint32_t* words, std::size_t count, std::uint32_t reference) {
    std::uint32_t bits = 0;
    for (std::size_t i = 0; i < count; ++i) bits |= words[i] ^ reference;
    return bits;
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {
namespace {

BadBlock make_bad_block(const std::uint64_t* words, const Batch& batch, std::uint64_t block) {
    BadBlock bad_block{block, 0, 0, 0, 0};
    for (std::uint64_t i = 0; i < batch.words_per_block; ++i) {
        const std::uint64_t expected = get_stream_word(batch.pattern, block * batch.words_per_block + i);
        if (words[i] != expected && bad_block.bad_word_count++ == 0)
            bad_block = {block, i * sizeof *words, expected, words[i], 1};
    }
    return bad_block;
}

}  // namespace

HWY_EXPORT(fill_blocks);
HWY_EXPORT(verify_block);
HWY_EXPORT(find_differing_bits);

void fill_batch(std::uint64_t* words, const Batch& batch, bool is_streaming) {
    HWY_DYNAMIC_DISPATCH(fill_blocks)(words, batch, is_streaming);
}

void verify_batch(const std::uint64_t* words, const Batch& batch, StreamStatus& status) {
    for (std::uint64_t block = batch.first_block; block < batch.first_block + batch.block_count;
         ++block, words += batch.words_per_block) {
        ++status.read_count;
        if (HWY_DYNAMIC_DISPATCH(verify_block)(words, batch, block)) {
            ++status.ok_count;
        } else if (const std::uint32_t slot = status.bad_count++ - batch.acknowledged_bad_count;
                   slot < StreamStatus::max_record_count) {
            status.records[slot] = make_bad_block(words, batch, block);
        }
    }
}

bool has_phase(std::span<const std::uint32_t> packet, std::uint32_t sequence) {
    // Polling only the last word avoids contending with the writer for the other cache lines.
    const volatile std::uint32_t& last = packet.back();
    if (((last ^ sequence) & 1U) != 0) return false;
    const bool is_complete =
        (HWY_DYNAMIC_DISPATCH(find_differing_bits)(packet.data(), packet.size(), sequence) & 1U) == 0;
    std::atomic_thread_fence(std::memory_order_acquire);
    return is_complete;
}

}  // namespace ferry
#endif
