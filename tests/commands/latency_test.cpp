#include "commands/latency/latency.h"

#include <cmath>

#include "report/render.h"
#include "report/tables/latency.h"
#include "support/errors.h"
#include "support/machines.h"
#include "support/test_backend.h"

namespace ferry::test {
namespace {

/// The parameter is the kind of device, or nullopt for the minimal test back end.
class Latency : public testing::TestWithParam<std::optional<DeviceKind>> {
protected:
    void SetUp() override {
        if (GetParam() == DeviceKind::gpu && get_real_machine().get_accelerators().empty())
            GTEST_SKIP() << no_gpu_message;
        if (machine_.get_node(0).get_info().processor_count < 2) GTEST_SKIP() << "this test needs two CPUs";
    }

    [[nodiscard]] std::vector<Record> measure_rows(LatencyOptions options, Fault fault = Fault::none) const {
        options.measurement.sampling.sample_count = 30;
        options.device = {GetParam().value_or(DeviceKind::gpu)};
        options.paths = {"dma"};
        if (GetParam() == DeviceKind::node) options.paths = {"core"};
        if (GetParam() == DeviceKind::opencl) options.paths = {"opencl"};
        if (GetParam() == DeviceKind::gpu)
            options.paths = {"memcpy", "kernel", "graph", "doorbell", "resident", "peer"};
        const Report report =
            run_latency(GetParam() == DeviceKind::gpu ? get_real_machine() : machine_, options,
                        {.timeout = Seconds{fault == Fault::stall ? 0.2 : 30}, .fault = fault});
        EXPECT_GE(report.tables.at(0).rows.size(), 2 * options.sizes.size());
        return report.tables.at(0).rows;
    }

    Machine machine_ = GetParam() ? open_machine({}, {.kinds = {DeviceKind::opencl}}) : make_test_machine();
};

TEST_P(Latency, VerifiesUnalignedSizesOnEveryPath) {
    const auto rows = measure_rows({.sizes = {{1}, {250}, 4_KiB, {40'001}}});

    for (const Record& row : rows) {
        ASSERT_TRUE(row.get(keys::verified)) << row.get(keys::label) << row.get(keys::reason);
        EXPECT_TRUE(0 < row.get(keys::min_ns) && row.get(keys::min_ns) <= row.get(keys::p50_ns) &&
                    row.get(keys::p90_ns) <= row.get(keys::max_ns));
        EXPECT_EQ(row.get(keys::samples), 30);
        EXPECT_FALSE(row.get(keys::p99_ns));
    }
}

TEST_P(Latency, DetectsFlipAndDropOnEveryPath) {
    for (const Fault fault : {Fault::flip, Fault::drop}) {
        for (const Record& row : measure_rows({.sizes = {1_KiB}}, fault)) {
            EXPECT_EQ(row.get(keys::status), "corrupt") << row.get(keys::label);
            EXPECT_THAT(std::string(row.get(keys::reason)),
                        HasSubstr(fault == Fault::flip ? "1 bad word, the first at offset 512"
                                                       : "256 bad words, the first at offset 0"));
            EXPECT_FALSE(row.get(keys::p50_ns));
        }
    }
}

TEST_P(Latency, RepeatsEachRowUnderLoad) {
    if (GetParam() == DeviceKind::node && machine_.get_node(0).get_info().processor_count < 4)
        GTEST_SKIP() << "this test needs four CPUs";
    const auto rows = measure_rows({.sizes = {1_KiB}, .load = true});
    EXPECT_EQ(2 * std::ranges::count(rows, true, [](const Record& row) { return row.get(keys::load); }),
              std::ssize(rows));
    for (const Record& row : rows) {
        EXPECT_TRUE(row.get(keys::verified)) << row.get(keys::label) << row.get(keys::reason);
        EXPECT_EQ(row.get(keys::load_bytes_per_s) > Bandwidth{}, row.get(keys::load));
    }
}

INSTANTIATE_TEST_SUITE_P(Host, Latency, testing::Values(DeviceKind::node));
INSTANTIATE_TEST_SUITE_P(OpenCl, Latency, testing::Values(DeviceKind::opencl));
INSTANTIATE_TEST_SUITE_P(Resident, Latency, testing::Values(DeviceKind::gpu));
INSTANTIATE_TEST_SUITE_P(TestBackend, Latency, testing::Values(std::nullopt));

// The stall fault is injected above the probe, so one back end suffices. DeviceFailure blocks a real probe.
TEST(LatencyReport, StallFaultTimesOutFirstRowAndSkipsLaterRows) {
    const Report report = run_latency(make_simulated_machine("node1"), {.sizes = {1_KiB}},
                                      {.timeout = Seconds{0.1}, .fault = Fault::stall});
    EXPECT_EQ(report.tables.at(0).rows.at(0).get(keys::status), "timeout");
    EXPECT_EQ(report.tables.at(0).rows.at(1).get(keys::skip_cause), "timeout");
    EXPECT_TRUE(report.tables.at(2).rows.empty());
}

TEST(LatencyReport, DryRunReportsEngineLimitOfMinimalBackend) {
    class SmallCopyGpu final : public Device, private Engine {
        using Device::Device;
        Bytes get_free_memory() override { return {}; }
        std::unique_ptr<Buffer> allocate_buffer(MemoryKind /*kind*/, Bytes /*size*/) override {
            return nullptr;
        }
        Engine* find_engine(EngineKind /*kind*/) override { return this; }
        [[nodiscard]] SupportResult check_support(const TransferSpec& spec) const override {
            return spec.bytes <= 1_KiB ? SupportResult() : std::unexpected("too large");
        }
        std::unique_ptr<Job> prepare_job(const TransferRequest& /*request*/) override { return nullptr; }
    };
    Machine machine = open_host_machine();
    machine.add_device(std::make_shared<SmallCopyGpu>(DeviceInfo{.kind = DeviceKind::gpu}, machine.session));
    const Report report =
        run_latency(machine, {.sizes = {2_KiB, 1_KiB}, .paths = {"dma-h2d"}}, {.dry_run = true});
    EXPECT_EQ(report.tables.at(0).rows.at(0).get(keys::skip_cause), "dry_run");
    EXPECT_EQ(report.tables.at(0).rows.at(1).get(keys::reason), "too large");
}

TEST(LatencyReport, HistogramCountsEverySampleBetweenMinAndMax) {
    const Report report =
        run_latency(make_simulated_machine("node1"), {.device = {DeviceKind::gpu},
                                                      .sizes = {1_KiB},
                                                      .paths = {"simulated-h2d"},
                                                      .measurement = {.sampling = {.sample_count = 500}}});
    const Record& row = report.tables.at(0).rows.at(0);
    const std::vector<Record>& bins = report.tables.at(1).rows;
    std::int64_t sample_count = 0;
    for (const Record& bin : bins) sample_count += bin.get(keys::count).value_or(0);
    ASSERT_EQ(sample_count, 500);
    EXPECT_TRUE(bins.front().get(keys::from_ns) <= row.get(keys::min_ns) &&
                row.get(keys::min_ns) < bins.front().get(keys::to_ns));
    EXPECT_TRUE(bins.back().get(keys::from_ns) <= row.get(keys::max_ns) &&
                row.get(keys::max_ns) < bins.back().get(keys::to_ns));
    EXPECT_EQ(bins.front().get(keys::direction), "h2d");
}

TEST(LatencyReport, DurationIsHonoredBeyondMaxSampleCount) {
    const Machine machine = make_simulated_machine("node1");
    std::stop_source stop;
    std::size_t sample_count = 0;
    const auto count_samples = [&](const Record& /*row*/, std::span<const double> times) {
        sample_count += times.size();
        if (sample_count > max_sample_count + 1000) stop.request_stop();
    };
    run_latency(machine,
                {.device = {DeviceKind::node},
                 .sizes = {{4}},
                 .paths = {"simulated-h2d"},
                 .measurement = {.sampling = {.duration = Seconds{1e6}}},
                 .on_samples = count_samples},
                {.stop_token = stop.get_token()});
    EXPECT_GT(sample_count, max_sample_count + 1000);
}

TEST(LatencyReport, ReportsPointerChaseForEachMemoryAndRendersHistogram) {
    const Machine machine = open_machine({.simulation = "node8", .gpus = {0, 7}});
    MeasurementOptions options = make_fast_options();
    options.sampling.sample_count = 1;  // A single sample always draws the same bar.
    const Report report = run_latency(machine, {.sizes = {{256}, 4_KiB}, .measurement = options});
    std::vector<std::pair<std::string_view, long>> chases;
    for (const Record& row : report.tables.at(2).rows)
        chases.emplace_back(row.get(keys::memory),
                            std::lround(row.get(keys::load_s).value_or(Seconds{}).count() * 1e9));
    using testing::Pair;
    EXPECT_THAT(chases, ElementsAre(Pair("U0", 100), Pair("U1", 180), Pair("C0", 1200), Pair("G0", 400),
                                    Pair("G1", 800), Pair("M0", 400)));
    EXPECT_THAT(render_text(report), AllOf(HasSubstr("SIMULATED"), HasSubstr("p50 by size"), HasSubstr("▁"),
                                           HasSubstr("for reading the clock")));
}

}  // namespace
}  // namespace ferry::test
