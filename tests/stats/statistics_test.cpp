#include "stats/statistics.h"

#include <gtest/gtest.h>

namespace ferry::test {
namespace {

TEST(SampleStatistics, ComputesMedianOfOddAndEvenCounts) {
    EXPECT_EQ(compute_statistics({9, 1, 5}).median, 5);
    EXPECT_EQ(compute_statistics({9, 1, 5, 2}).median, 3.5);
}

TEST(SampleStatistics, ComputesMeanDeviationAndRange) {
    const SampleStatistics statistics = compute_statistics({2, 4, 4, 4, 5, 5, 7, 9});
    EXPECT_EQ(statistics.mean, 5);
    EXPECT_EQ(statistics.deviation, 2);
    EXPECT_EQ(statistics.min, 2);
    EXPECT_EQ(statistics.max, 9);
}

TEST(SampleStatistics, IsStableDespiteSingleOutlier) {
    EXPECT_TRUE(compute_statistics({100, 100.1, 99.9, 100, 100.2, 900}).is_stable());
}

TEST(SampleStatistics, RequiresAgreementOfAllForFewSamples) {
    EXPECT_FALSE(compute_statistics({100, 100}).is_stable());
    EXPECT_TRUE(compute_statistics({100, 100, 101}).is_stable());
    EXPECT_TRUE(compute_statistics({100, 100, 150}).is_noisy());
}

}  // namespace
}  // namespace ferry::test
