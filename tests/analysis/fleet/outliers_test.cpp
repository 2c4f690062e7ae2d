#include <random>

#include "analysis/fleet/outliers.h"
#include "support/errors.h"
#include "synthetic_results.h"

namespace ferry::test {
namespace {

/// Hosts with the 232 metrics of an eight-GPU check. Host-side paths scatter by 8% and GPU paths by 0.3%.
class RandomFleet {
public:
    RandomFleet(std::size_t host_count, unsigned seed, double host_scatter = 0.08) : random_(seed) {
        const auto add_path = [&](Bottleneck bottleneck, int device_count) {
            const std::string path = std::to_string(fleet_.metrics.size());
            for (int i = 0; i < device_count; ++i)
                fleet_.register_metric({.name = fmt::format("{} {}", path, i),
                                        .display_name = "",
                                        .path = path,
                                        .bottleneck = bottleneck});
        };
        for (const int device_count : {2, 2, 2, 2, 8, 8, 8, 8}) add_path(Bottleneck::host, device_count);
        for (const int device_count : {8, 8, 8, 8, 8, 8, 8, 56, 56}) add_path(Bottleneck::link, device_count);
        for (const int device_count : {8, 8, 8}) add_path(Bottleneck::device_memory, device_count);
        std::normal_distribution<double> normal;
        fleet_.results.resize(host_count);
        for (fleet::HostResult& result : fleet_.results) {
            for (std::uint32_t index = 0; const fleet::MetricInfo& metric : fleet_.metrics) {
                const double scatter = metric.bottleneck == Bottleneck::host ? host_scatter : 0.003;
                result.samples.push_back({index++, 1 + scatter * normal(random_)});
            }
        }
    }

    void scale_host(std::size_t host, double factor) {
        for (fleet::MetricSample& sample : fleet_.results[host].samples) sample.value *= factor;
    }

    /// Sets one metric of host 0 to `ratio` times the median that results.
    void set_ratio_to_median(std::size_t metric_index, double ratio) {
        std::vector<double> values{0};
        for (const fleet::HostResult& result : std::span(fleet_.results).subspan(1))
            values.push_back(result.samples[metric_index].value);
        fleet_.results[0].samples[metric_index].value = ratio * compute_statistics(std::move(values)).median;
    }

    [[nodiscard]] std::vector<std::size_t> find_outlier_hosts() const {
        fleet::HardwareGroup group;
        for (const fleet::HostResult& result : fleet_.results) group.results.push_back(&result);
        const std::vector<fleet::HostAnalysis> analyses = fleet::analyze_group(fleet_, group, {});
        std::vector<std::size_t> hosts;
        for (std::size_t host = 0; host < analyses.size(); ++host) {
            if (!analyses[host].outliers.empty()) hosts.push_back(host);
        }
        return hosts;
    }

private:
    std::mt19937 random_;
    fleet::HostResults fleet_;
};

constexpr std::size_t first_host_metric = 0;
constexpr std::size_t first_link_metric = 40;
constexpr std::size_t first_memory_metric = 208;

class SmallFleet : public testing::TestWithParam<unsigned> {};
INSTANTIATE_TEST_SUITE_P(HostCount, SmallFleet, testing::Values(3, 4, 5, 8, 12, 16));

TEST_P(SmallFleet, HasLowFalsePositiveRate) {
    int false_alarm_count = 0;
    for (unsigned run = 0; run < 30; ++run) {
        if (!RandomFleet(GetParam(), 100 * run + GetParam()).find_outlier_hosts().empty())
            ++false_alarm_count;
    }
    EXPECT_LE(false_alarm_count, 1);
}

TEST_P(SmallFleet, AlwaysReportsAHostAtHalfTheMedian) {
    for (unsigned seed = 0; seed < 8; ++seed) {
        RandomFleet slow_everywhere(GetParam(), seed);
        slow_everywhere.scale_host(0, 0.5);
        EXPECT_THAT(slow_everywhere.find_outlier_hosts(), testing::Contains(0)) << seed;
        for (const std::size_t metric : {first_host_metric, first_link_metric, first_memory_metric}) {
            RandomFleet slow_once(GetParam(), seed, seed % 2 == 0 ? 0.08 : 0.2);
            slow_once.set_ratio_to_median(metric + seed, 0.5);
            EXPECT_THAT(slow_once.find_outlier_hosts(), testing::Contains(0))
                << seed << ", metric " << metric;
        }
    }
}

TEST(FleetOutliers, ReportsOnlyTheHostAt55PercentAmongAHundredNoisyOnes) {
    RandomFleet hosts(100, 1);
    hosts.set_ratio_to_median(first_host_metric, 0.55);
    EXPECT_THAT(hosts.find_outlier_hosts(), ElementsAre(0));
}

TEST(FleetOutliers, DetectsSmallShortfallsInALargeUniformFleet) {
    for (const std::size_t metric : {first_host_metric, first_link_metric, first_memory_metric}) {
        RandomFleet hosts(200, 1, 0.01);
        hosts.set_ratio_to_median(metric, 0.87);
        EXPECT_THAT(hosts.find_outlier_hosts(), ElementsAre(0)) << metric;
    }
}

TEST(FleetOutliers, AllowsALinkMoreVariationThanDeviceMemory) {
    RandomFleet hosts(4, 1);
    hosts.set_ratio_to_median(first_link_metric, 0.87);
    EXPECT_THAT(hosts.find_outlier_hosts(), ElementsAre());
    hosts.set_ratio_to_median(first_memory_metric, 0.87);
    EXPECT_THAT(hosts.find_outlier_hosts(), ElementsAre(0));
}

TEST(FleetOutliers, ReportsSlowHostsEvenAsAMajority) {
    for (const double factor : {0.4, 0.7}) {
        RandomFleet hosts(10, 1);
        for (std::size_t host = 0; host < 5; ++host) hosts.scale_host(host, factor);
        EXPECT_THAT(hosts.find_outlier_hosts(), ElementsAre(0, 1, 2, 3, 4));
    }
    auto results = make_hosts(2, {50});
    append_hosts(results, 3, {20});
    EXPECT_EQ(list_bad_hosts(merge_reports(results)), "n2\nn3\nn4\n");
    EXPECT_EQ(list_bad_hosts(merge_reports(results, {.is_mixed = true})), "");
}

TEST(FleetOutliers, DetectsAnOutlierInAGroupOfThreeHosts) {
    const auto find_bad_hosts = [](double first, double second, double third) {
        return list_bad_hosts(
            merge_reports(std::array{make_host_result("a", {first}), make_host_result("b", {second}),
                                     make_host_result("c", {third})}));
    };
    EXPECT_EQ(find_bad_hosts(100, 88, 25), "c\n");
    EXPECT_EQ(find_bad_hosts(50, 50, 46), "");
    EXPECT_EQ(find_bad_hosts(50, 50, 99), "");
}

TEST(FleetOutliers, IgnoresTheSpreadOfTheResultItself) {
    for (const auto& [rate, spread] : {std::pair{27.5, 0.16}, {5.0, 0.95}, {40.0, 0.5}}) {
        auto results = make_hosts(9, {50});
        append_hosts(results, 1, {rate});
        results.back().tables[0].rows[0].set("spread", spread);
        EXPECT_EQ(list_bad_hosts(merge_reports(results)), "n9\n");
    }
}

TEST(FleetOutliers, AppliesAnExplicitThresholdToEveryPath) {
    auto results = make_hosts(3, {50});
    append_hosts(results, 1, {25});
    results[0].tables[0].rows.back().set("bytes_per_s", 186e9);
    EXPECT_EQ(list_bad_hosts(merge_reports(results)), "n3\n");
    EXPECT_EQ(list_bad_hosts(merge_reports(results, {.threshold = 0.05})), "n0\nn3\n");
    EXPECT_EQ(list_bad_hosts(merge_reports(results, {.threshold = 0.6})), "");
}

TEST(FleetOutliers, ReportsAHostWithTwiceTheTailLatency) {
    auto results = make_hosts(5, {});
    const std::array tails{1500.0, 1500.0, 1500.0, 2400.0, 3000.0};
    for (std::size_t i = 0; Report& result : results) {
        result.command = "latency";
        const Record row = Record()
                               .set("path", "h2d")
                               .set("status", "ok")
                               .set("p50_ns", 1000.0)
                               .set("p99_ns", tails.at(i++));
        result.tables = {{.id = "latency", .rows = {row}}};
    }
    EXPECT_EQ(list_bad_hosts(merge_reports(results)), "n4\n");
}

}  // namespace
}  // namespace ferry::test
