#include "backends/host_verified_buffer.h"

#include <algorithm>

#include "pattern/host_pattern.h"

namespace ferry {
namespace {

constexpr Bytes chunk_size = 4_MiB;
constexpr Bytes page_size = 4_KiB;

}  // namespace

HostVerifiedBuffer::HostVerifiedBuffer(Device& owner, Bytes size,
                                       const std::shared_ptr<const void>& allocation,
                                       std::shared_ptr<void> staging)
    : Buffer(owner, MemoryKind::device, size), staging_(std::move(staging)) {
    adopt_memory(OpaqueHandle{allocation.get()}, allocation);
}

HostVerifiedBuffer::~HostVerifiedBuffer() {
    if (should_leak_memory()) leak_object(std::move(staging_));
}

Bytes HostVerifiedBuffer::get_staging_size(Bytes size) { return std::min(size, chunk_size) + page_size; }

void HostVerifiedBuffer::for_each_chunk(
    Range range, const std::function<void(WordRange, Range, std::uint32_t*)>& visit) const {
    auto* const staging_words =
        static_cast<std::uint32_t*>(staging_.get()) + words_in(range.offset) % words_in(page_size);
    for (Bytes position; position < range.size; position += chunk_size) {
        const Bytes size = std::min(chunk_size, range.size - position);
        visit({words_in(position), words_in(size)}, {range.offset + position, size}, staging_words);
    }
}

void HostVerifiedBuffer::fill_range(Range range, const Pattern& pattern) {
    for_each_chunk(range, [&](WordRange word_range, Range chunk, std::uint32_t* staging_words) {
        fill_word_range(staging_words - word_range.first, word_range, pattern, false);
        upload_range(staging_words, chunk);
    });
}

VerifyResult HostVerifiedBuffer::verify_range(Range range, const Pattern& pattern) {
    VerifyResult result;
    for_each_chunk(range, [&](WordRange word_range, Range chunk, std::uint32_t* staging_words) {
        // The staging memory is poisoned first, so that a download that does nothing cannot pass.
        fill_word_range(staging_words - word_range.first, word_range, pattern.make_poison(), false);
        download_range(chunk, staging_words);
        merge_verify_result(result, verify_word_range(staging_words - word_range.first, word_range, pattern));
    });
    return result;
}

}  // namespace ferry
