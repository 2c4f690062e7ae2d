#include "stats/sample_accumulator.h"

#include <algorithm>
#include <numeric>

#include "stats/reservoir.h"
#include "support/property.h"

namespace ferry::test {
namespace {

std::vector<double> make_sequence(std::size_t count) {
    std::vector<double> values(count);
    std::ranges::iota(values, 1);
    return values;
}

SampleAccumulator accumulate_samples(const std::vector<double>& values) {
    SampleAccumulator accumulator;
    for (const double value : values) accumulator.add(value);
    return accumulator;
}

TEST(SampleAccumulator, PercentileRequiresTwoGreaterSamples) {
    EXPECT_EQ(accumulate_samples(make_sequence(2000)).compute_percentile(0.999), 1998);
    EXPECT_EQ(accumulate_samples(make_sequence(1999)).compute_percentile(0.999), std::nullopt);
    EXPECT_EQ(accumulate_samples(make_sequence(200)).compute_percentile(0.99), 198);
    EXPECT_EQ(accumulate_samples(make_sequence(19)).compute_percentile(0.9), std::nullopt);
    EXPECT_EQ(accumulate_samples({}).compute_percentile(0.9), std::nullopt);
}

TEST(SampleAccumulator, BinBoundsContainTheirSamples) {
    check_property([] {
        std::vector<double> values(generate_in_range<std::size_t>(1, 50));
        for (double& value : values) value = generate_in_range(1, 1 << generate_in_range(1, 29));
        std::ranges::sort(values);
        auto value = values.begin();
        for (const HistogramBin& bin : accumulate_samples(values).compute_bins()) {
            for (std::size_t i = 0; i < bin.count; ++i, ++value)
                RC_ASSERT(bin.lower_bound <= *value && *value < bin.upper_bound);
        }
        RC_ASSERT(value == values.end());
    });
}

TEST(SampleAccumulator, KeepsExactExtremesAndAccuratePercentilesBeyondExactLimit) {
    constexpr std::size_t count = 200'000;
    SampleAccumulator accumulator;
    // The multiplier is coprime to the count, so each of 1 to `count` occurs once.
    for (std::size_t index = 0; index < count; ++index)
        accumulator.add(static_cast<double>(index * 7919 % count + 1));
    const SampleStatistics statistics = accumulator.summarize();
    EXPECT_EQ(statistics.count, count);
    EXPECT_EQ(statistics.min, 1);
    EXPECT_EQ(statistics.max, count);
    EXPECT_NEAR(statistics.mean, 100'000.5, 1e-3);
    EXPECT_NEAR(statistics.deviation, 57'735.03, 0.01);
    EXPECT_NEAR(statistics.median, 100'000, 50);
    EXPECT_NEAR(statistics.relative_mad, 1.4826 / 2, 0.002);
    EXPECT_NEAR(accumulator.compute_percentile(0.999).value_or(0), 199'800, 100);
    std::size_t binned_count = 0;
    for (const HistogramBin& bin : accumulator.compute_bins()) binned_count += bin.count;
    EXPECT_EQ(binned_count, count);
}

TEST(Reservoir, RetainsBoundedUniformSubset) {
    Reservoir reservoir(1000);
    std::vector<double> retained;
    for (const double value : make_sequence(50'000)) {
        reservoir.advance();
        reservoir.store(retained, value);
    }
    EXPECT_EQ(retained.size(), 1000);
    EXPECT_NEAR(compute_statistics(retained).median, 25'000, 3000);
}

}  // namespace
}  // namespace ferry::test
