#include "core/partition.h"

#include <algorithm>
#include <vector>

#include "support/property.h"

namespace ferry::test {
namespace {

TEST(Partition, CoversEveryWordOnceAndEvenly) {
    check_property([] {
        const auto word_count =
            generate_in_range<std::uint64_t>(0, std::uint64_t{1} << generate_in_range(1U, 44U));
        const auto unit = generate_in_range<std::uint64_t>(1, 1024);
        const auto worker_count = generate_in_range<std::uint64_t>(1, 300);
        std::uint64_t next = 0;
        std::vector<std::uint64_t> counts;
        for (std::uint64_t worker = 0; worker < worker_count; ++worker) {
            const WordRange range = partition_range(word_count, unit, worker_count, worker);
            RC_ASSERT(range.first == next);
            RC_ASSERT((range.count == 0U || range.first % unit == 0U));
            next = range.end();
            counts.push_back(range.count);
        }
        RC_ASSERT(next == word_count);
        RC_ASSERT(std::ranges::max(counts) - std::ranges::min(counts) <= unit);
    });
}

TEST(Partition, SplitsIntoContiguousRangesWithAlignedBody) {
    check_property([] {
        const std::vector<std::uint32_t> memory(64);
        const std::uint32_t* words = &memory[generate_in_range<std::size_t>(0, 63)];
        const WordRange word_range{generate_in_range<std::uint64_t>(0, 100),
                                   generate_in_range<std::uint64_t>(0, 500)};
        const auto [head, body, tail] = split_aligned(words, word_range, 16, 32);
        RC_ASSERT(head.first == word_range.first);
        RC_ASSERT(body.first == head.end());
        RC_ASSERT(tail.first == body.end());
        RC_ASSERT(tail.end() == word_range.end());
        RC_ASSERT((head.count < 16U && body.count % 32 == 0U && tail.count < 32U));
        RC_ASSERT(
            (body.count == 0U || (reinterpret_cast<std::uintptr_t>(words) + 4 * body.first) % 64 == 0U));
    });
}

}  // namespace
}  // namespace ferry::test
