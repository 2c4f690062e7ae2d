#include "measure/runner.h"

#include "support/errors.h"
#include "support/machines.h"
#include "support/test_backend.h"

namespace ferry::test {
namespace {

std::vector<TestResult> run_with_fault(const char* text, Fault fault, VerifyMode verify = VerifyMode::each) {
    MeasurementOptions options = make_fast_options();
    options.verify = verify;
    return run_plan_text(make_simulated_machine("node8"), text, options, 1_MiB,
                         {.timeout = Seconds{fault == Fault::stall ? 1 : 30}, .fault = fault});
}

constexpr const char* all_operand_layouts =
    "1 1 C0 D0 G0\n1 4 G0G1C0 G0 G2G3\n1 4 N0 G0 G1\n1 4 G0 G0 N0\n1 2 U0U1 C0 N0\n-1 U0 C1 C0 1 4";

TEST(Runner, VerifiesEveryOperandLayout) {
    const auto results = run_plan_text(make_simulated_machine("node8"), all_operand_layouts);
    ASSERT_EQ(results.size(), 6);
    for (const TestResult& test : results)
        EXPECT_TRUE(test.transfers[0].is_ok() && test.transfers[0].is_verified) << test.number;
}

TEST(Runner, DetectsFlipAndDropInEveryOperandLayout) {
    for (const VerifyMode verify : {VerifyMode::each, VerifyMode::once}) {
        for (const Fault fault : {Fault::flip, Fault::drop}) {
            for (const TestResult& test : run_with_fault(all_operand_layouts, fault, verify)) {
                EXPECT_EQ(test.transfers[0].status, Status::corrupt) << test.number;
                EXPECT_FALSE(test.transfers[0].is_verified);
            }
        }
    }
}

TEST(Runner, ReportsCorruptionOffsetOnlyForFaultyTransfer) {
    const auto flipped = run_with_fault("2 4 (G0 G0 G1) (G2 G2 G3)", Fault::flip).at(0).transfers;
    EXPECT_THAT(flipped[0].reason,
                AllOf(StartsWith("destination G1 has 1 bad word, the first at offset 524288"),
                      HasSubstr("bit 13 flipped")));
    EXPECT_TRUE(flipped[1].is_verified);
    EXPECT_FALSE(compute_aggregate(flipped));
    EXPECT_THAT(run_with_fault("1 4 G0 G0 G1", Fault::drop).at(0).transfers[0].reason,
                AllOf(HasSubstr("1024 bad words, the first at offset 1044480"), HasSubstr("never written")));
}

TEST(Runner, ReportsUnverifiedWhenVerificationIsOff) {
    MeasurementOptions options = make_fast_options();
    options.verify = VerifyMode::off;
    EXPECT_FALSE(run_plan_text(make_simulated_machine("node1"), "1 1 C0 D0 G0", options)
                     .at(0)
                     .transfers[0]
                     .is_verified);
}

TEST(Runner, GpuTimeoutSkipsTestsOnThatGpuAndCpuTimeoutSkipsAll) {
    const auto results =
        run_with_fault("2 4 (G0 G0 G1) (G2 G2 G3)\n1 1 C0 D1 G1\n1 1 C0 C0 C0\n1 1 C0 D2 G2", Fault::stall);
    EXPECT_EQ(results.at(0).transfers[0].status, Status::timeout);
    EXPECT_EQ(results.at(0).transfers[1].skip_cause, SkipCause::dependency);
    EXPECT_EQ(results.at(1).transfers[0].skip_cause, SkipCause::timeout);
    EXPECT_EQ(results.at(1).transfers[0].reason, "not run, since test 1 timed out");
    EXPECT_EQ(results.at(2).transfers[0].status, Status::timeout);
    EXPECT_EQ(results.at(3).transfers[0].reason, "not run, since test 3 timed out");
}

TEST(Runner, AggregateOfRetainedSamplesHasCountAndExtremesOfAllSamples) {
    const TransferResult result{.transfer = {.bytes = 4_KiB},
                                .samples = {{{}, Seconds{2}}},
                                .time = {.count = 90'000, .median = 2, .min = 1, .max = 5},
                                .foreground_span = {.count = 90'000, .median = 2, .min = 1.5, .max = 7},
                                .foreground_count = 2};
    const std::vector both{result, result};
    EXPECT_EQ(compute_aggregate({&result, 1}).value_or(AggregateResult{}).span.max, 5);
    EXPECT_EQ(compute_aggregate(both).value_or(AggregateResult{}).span.max, 7);
    EXPECT_EQ(compute_aggregate(both).value_or(AggregateResult{}).span.count, 90'000);
}

TEST(Runner, RequestedKernelIsUsedFlaggedAsIgnoredOrRejected) {
    MeasurementOptions options = make_fast_options();
    options.engine.kernel = "bulk";
    const Machine machine = make_simulated_machine("node1");
    const auto results = run_plan_text(machine, "1 1 C0 C0 C0\n1 4 G0 G0 G0", options);
    EXPECT_TRUE(results.at(0).transfers[0].is_ok() && results[0].transfers[0].is_kernel_ignored);
    EXPECT_FALSE(results.at(1).transfers[0].is_kernel_ignored);
    EXPECT_THAT(capture_error_message([&] { run_plan_text(machine, "1 1 C0 C0 C0", options); }),
                StartsWith("option 'kernel': no"));
}

TEST(Runner, UnsupportedTransferSkipsOnlyItsTest) {
    const auto results =
        run_plan_text(make_simulated_machine("node2"), "2 4 (G0 G0 G0) (G0 G0 G1)\n1 1 G0 D0 G1");
    EXPECT_EQ(results.at(0).transfers[0].reason, "transfer 2 of this test cannot run");
    EXPECT_THAT(results.at(0).transfers[1].reason, HasSubstr("no peer access"));
    EXPECT_TRUE(results.at(1).transfers[0].is_ok());
}

TEST(Runner, AggregateRateIsTotalBytesOverSpan) {
    const auto results =
        run_plan_text(make_simulated_machine("node8"), "-2 (C0 D0 G0 1 4M) (C0 D1 G1 1 1M)").at(0).transfers;
    const AggregateResult total = compute_aggregate(results).value_or(AggregateResult{});
    EXPECT_DOUBLE_EQ(total.get_rate().bytes_per_second, results[0].get_rate().bytes_per_second * 1.25);
    EXPECT_DOUBLE_EQ(total.sum_of_rates.gigabytes(),
                     results[0].get_rate().gigabytes() + results[1].get_rate().gigabytes());
}

TEST(Runner, FlagsInCacheOnlyIfCombinedWorkingSetFits) {
    const auto results =
        run_plan_text(make_simulated_machine("node8"),
                      "1 4 G0 G0 G0\n2 4 (G0 G0 G0) (G0 G0 G0)\n1 4 C0 G0 G0", make_fast_options(), 100_KiB);
    EXPECT_TRUE(results.at(0).transfers[0].is_in_cache);
    EXPECT_FALSE(results.at(1).transfers[0].is_in_cache);
    EXPECT_FALSE(results.at(2).transfers[0].is_in_cache);
}

TEST(Runner, StopRequestKeepsFinishedResults) {
    const Machine machine = make_simulated_machine("node1");
    std::stop_source stop;
    Runner runner(machine, make_fast_options(), {.stop_token = stop.get_token()});
    int finished_count = 0;
    runner.run_tests(make_plan(machine, "1 1 C0 D0 G0\n1 1 C0 D0 G0").tests,
                     [&](const TestResult& /*result*/) {
                         ++finished_count;
                         stop.request_stop();
                     });

    EXPECT_EQ(finished_count, 1);
    EXPECT_TRUE(runner.is_interrupted());
}

TEST(Runner, ConcurrentTransfersUseDifferentCpus) {
    const Machine machine = open_host_machine();
    if (machine.get_node(0).get_info().processor_count < 2) GTEST_SKIP() << "this test needs two CPUs";
    const auto results = run_plan_text(machine, "2 1 (U0 C0 U0) (U0 C0 N0)").at(0).transfers;
    EXPECT_NE(results[0].processors.at(0), results[1].processors.at(0));
}

TEST(Runner, DryRunReportsEngineLimitOfMinimalBackend) {
    const auto results = run_plan_text(make_test_machine(), "-1 U0 D0 G0 1 1M\n-1 U0 D0 G0 1 2G", {}, 1_MiB,
                                       {.dry_run = true});
    EXPECT_TRUE(results.at(0).transfers[0].is_dry_run());
    // 2 GiB exceeds the device's memory too, which is an error only for a supported transfer.
    EXPECT_EQ(results.at(1).transfers[0].skip_cause, SkipCause::unsupported);
    EXPECT_THAT(results.at(1).transfers[0].reason, HasSubstr("at most 64 MiB"));
}

TEST(Runner, DryRunReportsLimitOfRequestedKernel) {
    const auto results = run_plan_text(open_host_machine(), "1 1 U0U0 C0 U0",
                                       {.engine = {.kernel = "memcpy"}}, 4_KiB, {.dry_run = true});
    EXPECT_EQ(results.at(0).transfers[0].skip_cause, SkipCause::unsupported);
    EXPECT_THAT(results.at(0).transfers[0].reason, HasSubstr("memcpy"));
}

TEST(Runner, RejectsInvalidOptionsByName) {
    const Machine machine = make_simulated_machine("node1");
    const auto get_error = [&](const MeasurementOptions& options, const RunContext& context = {}) {
        return capture_error_message([&] { const Runner runner(machine, options, context); });
    };
    EXPECT_THAT(get_error({.sampling = {.sample_count = 0}}),
                StartsWith("option 'sample_count': invalid value 0"));
    EXPECT_THAT(get_error({.engine = {.kernel = "bluk"}}), StartsWith("option 'kernel'"));
    EXPECT_THAT(get_error({.offset = {2}}), StartsWith("option 'offset'"));
    EXPECT_THAT(get_error({.fill_words = std::vector<std::uint32_t>(129)}),
                StartsWith("option 'fill_words'"));
    EXPECT_THAT(get_error({}, {.timeout = Seconds{0}}), StartsWith("option 'timeout'"));
}

}  // namespace
}  // namespace ferry::test
