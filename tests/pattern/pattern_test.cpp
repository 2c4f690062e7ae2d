#include "pattern/pattern.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "pattern/host_pattern.h"
#include "support/property.h"

namespace ferry::test {
namespace {

using Words = std::vector<std::uint32_t>;

Pattern generate_pattern() {
    const auto kind = *rc::gen::element(PatternKind::bits, PatternKind::floats, PatternKind::ramp);
    return {
        .kind = kind, .seed = *rc::gen::arbitrary<std::uint32_t>(), .term_count = generate_in_range(1U, 16U)};
}

Words make_filled_words(const Pattern& pattern, std::size_t count) {
    Words words(count);
    fill_word_range(words.data(), {0, count}, pattern, *rc::gen::arbitrary<bool>());
    return words;
}

VerifyResult verify_words(const Words& words, const Pattern& pattern) {
    return verify_word_range(words.data(), {0, words.size()}, pattern);
}

TEST(Pattern, VectorizedFillMatchesScalarDefinition) {
    check_property([] {
        const Pattern pattern = generate_pattern();
        const Words words = make_filled_words(pattern, generate_in_range<std::size_t>(1, 1500));
        for (std::size_t i = 0; i < words.size(); ++i) RC_ASSERT(words[i] == get_pattern_word(pattern, i));
        RC_ASSERT(verify_words(words, pattern).bad_word_count == 0U);
        RC_ASSERT(verify_words(words, pattern).checksum == std::accumulate(words.begin(), words.end(), 0U));
    });
}

TEST(Pattern, ReportsOffsetOfSingleBitFlip) {
    check_property([] {
        const Pattern pattern = generate_pattern();
        Words words = make_filled_words(pattern, generate_in_range<std::size_t>(1, 5000));
        const auto index = generate_in_range<std::size_t>(0, words.size() - 1);
        const std::uint32_t original = words[index];
        words[index] ^= 1U << generate_in_range(0U, 31U);
        const VerifyResult result = verify_words(words, pattern);
        const Mismatch first = result.first_mismatch.value_or(Mismatch{});
        RC_ASSERT(result.bad_word_count == 1U);
        RC_ASSERT(first.offset.count == 4 * index);
        RC_ASSERT(first.expected == original);
        RC_ASSERT(first.actual == words[index]);
    });
}

TEST(Pattern, RejectsEveryPoisonedWord) {
    check_property([] {
        const Pattern pattern = generate_pattern();
        RC_ASSERT(verify_words(make_filled_words(pattern.make_poison(), 1000), pattern).bad_word_count ==
                  1000U);
    });
}

TEST(Pattern, RejectsShiftedOrStaleData) {
    check_property([] {
        const Pattern pattern = generate_pattern();
        Words shifted = make_filled_words(pattern, 4096);
        std::ranges::rotate(shifted, shifted.begin() + generate_in_range(1, 4095));
        RC_ASSERT(verify_words(shifted, pattern).bad_word_count > 4090U);
        Pattern earlier = pattern;
        earlier.seed -= 16 * generate_in_range(1U, 1000U);
        RC_ASSERT(verify_words(make_filled_words(earlier, 4096), pattern).bad_word_count > 4090U);
    });
}

TEST(Pattern, DoesNotRepeatAfter16GiB) {
    EXPECT_NE(get_pattern_word({}, 5), get_pattern_word({}, (std::uint64_t{1} << 32U) + 5));
}

}  // namespace
}  // namespace ferry::test
