#include "analysis/compare.h"

#include <fmt/format.h>

#include "ferry/render.h"
#include "support/errors.h"

namespace ferry::test {
namespace {

SavedReport make_result(const char* table_id, std::vector<Record> rows, std::vector<Record> devices = {}) {
    return {"file",
            {.command = "check",
             .devices = std::move(devices),
             .tables = {{.id = table_id, .rows = std::move(rows)}}}};
}

Record make_path_row(PathKind kind, double rate, double spread = 0, std::string_view device = "GPU 0") {
    const PathInfo& path = get_path_info(kind);
    return Record()
        .set("group", path.group)
        .set("device", device)
        .set("path", path.name)
        .set("path_id", path.id)
        .set("bytes_per_s", rate)
        .set("spread", spread);
}

Report compare_pair(const SavedReport& baseline, const SavedReport& candidate,
                    const ComparisonPolicy& policy = {}) {
    return compare_results({&baseline, 1}, {&candidate, 1}, policy);
}

Verdict compare_rows(const char* table_id, const Record& baseline, const Record& candidate,
                     const ComparisonPolicy& policy = {}) {
    return compare_pair(make_result(table_id, {baseline}), make_result(table_id, {candidate}), policy)
        .verdict();
}

Verdict compare_rates(PathKind kind, double candidate_rate, double spread = 0,
                      const ComparisonPolicy& policy = {}) {
    return compare_rows("paths", make_path_row(kind, 100, spread),
                        make_path_row(kind, candidate_rate, spread), policy);
}

TEST(Compare, AppliesMarginOfEachBottleneck) {
    EXPECT_EQ(compare_rates(PathKind::device_read, 96), Verdict::ok);
    EXPECT_EQ(compare_rates(PathKind::device_read, 94), Verdict::fail);
    EXPECT_EQ(compare_rates(PathKind::h2d_dma, 90), Verdict::ok);
    EXPECT_EQ(compare_rates(PathKind::h2d_dma, 85), Verdict::warn);
    EXPECT_EQ(compare_rates(PathKind::h2d_dma, 78), Verdict::fail);
    EXPECT_EQ(compare_rates(PathKind::h2d_staged, 80), Verdict::ok);
    EXPECT_EQ(compare_rates(PathKind::host_read, 70), Verdict::warn);
    EXPECT_EQ(compare_rates(PathKind::host_read, 55), Verdict::fail);
    EXPECT_EQ(compare_rates(PathKind::host_read, 90, 0, {.rule = {.threshold = 0.05}}), Verdict::fail);
    EXPECT_EQ(compare_rates(PathKind::device_read, 200), Verdict::ok);
}

TEST(Compare, InfersBottleneckOfTransferFromItsOperands) {
    const auto compare_transfers = [](const char* source, const char* engine, const char* destination,
                                      double rate) {
        const Record row = Record()
                               .set("sources", source)
                               .set("engine", engine)
                               .set("destinations", destination)
                               .set("bytes_per_s", 100.0);
        return compare_rows("transfers", row, Record(row).set("bytes_per_s", rate));
    };
    EXPECT_EQ(compare_transfers("G1", "G1", "N0", 90), Verdict::fail);
    EXPECT_EQ(compare_transfers("G1", "D1", "G10", 90), Verdict::ok);
    EXPECT_EQ(compare_transfers("C0", "D0", "G0", 78), Verdict::fail);
    EXPECT_EQ(compare_transfers("U0", "D0", "G0", 78), Verdict::ok);
}

TEST(Compare, InfersBottleneckOfLatencyFromDeviceKind) {
    const auto compare_latencies = [](const char* kind) {
        const Record device = Record().set("kind", kind).set("label", "device").set("index", 0);
        const auto make_latency_result = [&](double time) {
            return make_result("latency", {Record().set("device", "device").set("p50_ns", time)}, {device});
        };
        return compare_pair(make_latency_result(1000), make_latency_result(1300)).verdict();
    };
    EXPECT_EQ(compare_latencies("gpu"), Verdict::fail);
    EXPECT_EQ(compare_latencies("node"), Verdict::ok);
}

TEST(Compare, DowngradesSmallLossButNotGrossLossForNoise) {
    EXPECT_EQ(compare_rates(PathKind::device_read, 90, 0.06), Verdict::warn);
    for (const PathInfo& path : path_infos)
        EXPECT_EQ(compare_rates(path.kind, 50, 1), Verdict::fail) << path.name;
}

TEST(Compare, WarnsOfSlowHostPathWhoseFastestSampleIsHealthy) {
    const auto compare_contended = [](PathKind kind, double min_time, bool requires_slow_peak) {
        return compare_rows("paths", make_path_row(kind, 100),
                            make_path_row(kind, 50).set("median_s", 1.0).set("min_s", min_time),
                            {.rule = {.requires_slow_peak = requires_slow_peak}});
    };
    EXPECT_EQ(compare_contended(PathKind::host_read, 0.5, true), Verdict::warn);
    EXPECT_EQ(compare_contended(PathKind::host_read, 0.9, true), Verdict::fail);
    EXPECT_EQ(compare_contended(PathKind::host_read, 0.5, false), Verdict::fail);
    EXPECT_EQ(compare_contended(PathKind::h2d_dma, 0.5, true), Verdict::fail);
}

TEST(Compare, NeedsTwoSlowHostPathsToFailVirtualMachine) {
    const auto compare_host = [](double read_rate, double write_rate, bool is_virtual) {
        SavedReport candidate = make_result("paths", {make_path_row(PathKind::host_read, read_rate),
                                                      make_path_row(PathKind::host_write, write_rate)});
        candidate.report.machine.set("virtual_machine", is_virtual);
        const SavedReport baseline = make_result(
            "paths", {make_path_row(PathKind::host_read, 100), make_path_row(PathKind::host_write, 100)});
        return compare_pair(baseline, candidate).verdict();
    };
    EXPECT_EQ(compare_host(85, 50, true), Verdict::warn);
    EXPECT_EQ(compare_host(85, 50, false), Verdict::fail);
    EXPECT_EQ(compare_host(50, 50, true), Verdict::fail);
    EXPECT_EQ(compare_host(85, 30, true), Verdict::fail);
}

TEST(Compare, FailsWorseLatencyTailAtSameMedian) {
    const Record row = Record()
                           .set("p50_ns", 1000.0)
                           .set("p90_ns", 1100.0)
                           .set("p99_ns", 1320.0)
                           .set("p999_ns", 2000.0)
                           .set("samples", 20'000);
    EXPECT_EQ(compare_rows("latency", row, Record(row).set("p99_ns", 1400.0)), Verdict::ok);
    EXPECT_EQ(compare_rows("latency", row, Record(row).set("p99_ns", 2640.0)), Verdict::fail);
    EXPECT_EQ(compare_rows("latency", row, Record(row).set("p999_ns", 9000.0)), Verdict::fail);
    EXPECT_EQ(compare_rows("latency", row, Record(row).set("p999_ns", 9000.0).set("samples", 2000)),
              Verdict::ok);
}

TEST(Compare, DoesNotCompareCacheWithMemory) {
    const Record memory = make_path_row(PathKind::host_read, 36).set("bytes", 256_MiB);
    const Record cache = make_path_row(PathKind::host_read, 99).set("in_cache", true);
    EXPECT_EQ(compare_rows("paths", cache, memory), Verdict::warn);
    EXPECT_EQ(compare_rows("paths", memory, cache), Verdict::warn);
    EXPECT_EQ(compare_rows("paths", make_path_row(PathKind::host_read, 99).set("bytes", 48_MiB), memory),
              Verdict::warn);
}

TEST(Compare, UsesMedianOfSeveralBaselineRuns) {
    std::vector<SavedReport> runs;
    for (const double rate : {150, 100, 99})
        runs.push_back(make_result("paths", {make_path_row(PathKind::device_read, rate)}));
    const auto compare_with_runs = [&](double rate) {
        return compare_results(
                   runs, std::array{make_result("paths", {make_path_row(PathKind::device_read, rate)})}, {})
            .verdict();
    };
    EXPECT_EQ(compare_with_runs(98), Verdict::ok);
    EXPECT_EQ(compare_with_runs(90), Verdict::fail);
}

TEST(Compare, ShowsDisplayNameInConfigurationDifferences) {
    const Record node = Record().set("kind", "node").set("label", "node 0").set("processors", 8);
    const Report report = compare_pair(make_result("paths", {}, {node}),
                                       make_result("paths", {}, {Record(node).set("processors", 4)}));
    EXPECT_EQ(report.tables.back().rows.at(0).text("key"), "node 0 processors");
    EXPECT_THAT(render_text(report), testing::ContainsRegex("NUMA 0 processors +8 +4"));
}

TEST(Compare, OmitsPropertyThatOnlyOneReleaseRecords) {
    const auto render_differences = [](const char* baseline_version) {
        SavedReport baseline = make_result("paths", {});
        SavedReport candidate = baseline;
        baseline.report.machine.set("ferry_version", baseline_version).set("kernel", "6.1");
        candidate.report.machine.set("ferry_version", "0.2.0")
            .set("kernel", "6.8")
            .set("virtual_machine", true);
        return render_csv(compare_pair(baseline, candidate), "setup");
    };
    EXPECT_THAT(render_differences("0.1.0"),
                AllOf(HasSubstr("kernel,6.1,6.8"), Not(HasSubstr("virtual_machine"))));
    EXPECT_THAT(render_differences("0.2.0"), HasSubstr("virtual_machine,,true"));
}

/// Returns a result with a GPU on each of `buses`, numbered as a runtime would. The rate of a GPU is its bus
/// number.
SavedReport make_gpu_result(const std::vector<int>& buses) {
    std::vector<Record> rows;
    std::vector<Record> devices;
    for (int index = 0; const int bus : buses) {
        const std::string label = fmt::format("GPU {}", index);
        rows.push_back(make_path_row(PathKind::device_read, bus, 0, label));
        devices.emplace_back()
            .set("kind", "gpu")
            .set("label", label)
            .set("index", index)
            .set("physical_index", index)
            .set("pci_address", fmt::format("0000:{}:00.0", bus));
        ++index;
    }
    return make_result("paths", rows, devices);
}

TEST(Compare, IdentifiesLostGpuByAddressAfterRenumbering) {
    const Report report = compare_pair(make_gpu_result({30, 20, 10}), make_gpu_result({30, 10}));
    ASSERT_EQ(report.findings.size(), 1);
    EXPECT_THAT(report.findings[0].evidence, StartsWith("GPU 1 is missing"));
    EXPECT_EQ(report.findings[0].device, "0000:20:00.0");
}

TEST(Compare, IgnoresOnlyExcludedGpus) {
    const auto compare_excluding = [](std::vector<std::string> addresses) {
        return compare_pair(make_gpu_result({30, 20, 10}), make_gpu_result({10}),
                            {.exclusion = {.addresses = std::move(addresses)}})
            .verdict();
    };
    EXPECT_EQ(compare_excluding({"0000:30:00.0", "0000:20:00.0"}), Verdict::ok);
    EXPECT_EQ(compare_excluding({"0000:30:00.0"}), Verdict::fail);
}

}  // namespace
}  // namespace ferry::test
