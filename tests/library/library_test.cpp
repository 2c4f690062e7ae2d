#include "ferry/ferry.h"
#include "support/errors.h"

namespace ferry::test {
namespace {

TEST(Library, PrintsNothingWhileRunning) {
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    const Report report =
        run(read_plan("2 1 (C0->D0->G0) (G0->D0->C0)"), {.size = 1_MiB, .simulation = "node1"});
    const Report check_report = check({.simulation = "node1"});
    EXPECT_EQ(testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr(), "");
    ASSERT_EQ(report.tables.front().rows.size(), 2);
    EXPECT_TRUE(report.tables.front().rows[1].flag("verified"));
    EXPECT_TRUE(report.machine.flag("simulated"));
    EXPECT_EQ(check_report.verdict(), Verdict::ok);
}

TEST(Library, RejectsTransfersThatGrammarCannotExpress) {
    const auto get_error_message = [](const Transfer& transfer) {
        return capture_error_message(
            [&] { (void)run({.tests = {{{transfer}}}}, {.size = 4_KiB, .simulation = "node1"}); });
    };
    const std::vector<Memory> operands(1);
    EXPECT_THAT(get_error_message({.sources = operands, .workers = -1}), StartsWith("test 1: workers"));
    EXPECT_THAT(get_error_message({.sources = operands, .bytes = Bytes{6}}), HasSubstr("multiple of 4"));
    EXPECT_THAT(get_error_message({.sources = operands, .kernel = "fast"}), HasSubstr("kernel"));
    EXPECT_THAT(get_error_message({}), HasSubstr("source"));
    EXPECT_THAT(get_error_message({.sources = std::vector<Memory>(17)}), HasSubstr("16"));
    EXPECT_THAT(get_error_message({.sources = {{.index = -7}}}), HasSubstr("-7"));
    EXPECT_THAT(get_error_message({.sources = operands, .engine = {EngineKind::dma}}), HasSubstr("DMA"));
    EXPECT_THAT(get_error_message({.sources = operands, .workers = 0}), HasSubstr("workers"));
    EXPECT_THAT(capture_error_message([] { (void)run({}); }), HasSubstr("no test"));
}

TEST(Library, FailsWhenRequestedTransferCannotRun) {
    const Report report = run(read_plan("1 4 (G0->G0->G1)"), {.size = 4_KiB, .simulation = "node2"});
    EXPECT_TRUE(report.measured_nothing());
    EXPECT_EQ(report.verdict(), Verdict::fail);
}

TEST(Library, RejectsNegativeGpuNumber) {
    EXPECT_THAT(capture_error_message([] { (void)check({.gpus = {-1}, .simulation = "node1"}); }),
                HasSubstr("GPU -1"));
}

TEST(Library, NamesOptionInsteadOfFlagInErrors) {
    EXPECT_THAT(capture_error_message([] { (void)check({.samples = 0, .simulation = "node1"}); }),
                StartsWith("option 'sample_count': invalid value 0"));
}

TEST(Library, HonorsPassCountAndStopToken) {
    const Plan plan = read_plan("1 1 (C0->C0->C0)");
    EXPECT_EQ(
        run(plan, {.size = 4_KiB, .samples = 2, .passes = 7}).tables.front().rows.at(0).number("passes"), 7);
    const std::stop_source stop_source;
    stop_source.request_stop();
    const Report canceled_report = run(plan, {.size = 4_KiB, .stop_token = stop_source.get_token()});
    EXPECT_TRUE(canceled_report.interrupted);
    EXPECT_EQ(canceled_report.verdict(), Verdict::fail);
}

}  // namespace
}  // namespace ferry::test
