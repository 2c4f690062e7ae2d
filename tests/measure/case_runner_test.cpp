#include "measure/case_runner.h"

#include "measure/sampling.h"
#include "support/errors.h"
#include "support/machines.h"

namespace ferry::test {
namespace {

std::function<void()> make_throwing_call(ErrorCode code) {
    return [code] { throw Error(code, "cause", "hint"); };
}

TEST(CaseRunner, ConvertsErrorToStatusUnlessFatal) {
    CaseRunner runner(make_simulated_machine("node1"), {});
    EXPECT_EQ(runner.run_case({}, make_throwing_call(ErrorCode::corrupt)).status, Status::corrupt);
    EXPECT_EQ(runner.run_case({}, make_throwing_call(ErrorCode::failed)).reason, "cause; hint");
    EXPECT_EQ(runner.run_case({}, make_throwing_call(ErrorCode::unavailable)).skip_cause,
              SkipCause::unsupported);
    EXPECT_THROW(runner.run_case({.is_fatal = [](const Error&) { return true; }},
                                 make_throwing_call(ErrorCode::bad_input)),
                 Error);
    EXPECT_TRUE(runner.run_case({}, [] {}).is_ok());
}

TEST(CaseRunner, DryRunChecksSupportButDoesNotMeasure) {
    CaseRunner runner(make_simulated_machine("node1"), {.dry_run = true});
    const auto measure = make_throwing_call(ErrorCode::failed);
    EXPECT_TRUE(runner.run_case({}, measure).is_dry_run());
    EXPECT_EQ(
        runner.run_case({.check_support = make_throwing_call(ErrorCode::unavailable)}, measure).skip_cause,
        SkipCause::unsupported);
}

TEST(CaseRunner, TimeoutSkipsLaterCasesOnAliasesOfItsDevice) {
    const Machine machine = open_machine({.simulation = "node8", .gpus = {0, 0, 1}});
    CaseRunner runner(machine, {});
    const auto make_case = [&](int index) { return Case{"copy", {&machine.get_accelerator(index)}}; };
    EXPECT_EQ(runner.run_case(make_case(0), make_throwing_call(ErrorCode::timeout)).status, Status::timeout);
    EXPECT_EQ(runner.run_case(make_case(1), [] {}).reason, "not run, since copy timed out");
    EXPECT_TRUE(runner.run_case(make_case(2), [] {}).is_ok());
    EXPECT_FALSE(runner.has_timed_out());
    runner.run_case({"host copy"}, make_throwing_call(ErrorCode::timeout));
    EXPECT_EQ(runner.run_case(make_case(2), [] {}).skip_cause, SkipCause::timeout);
}

TEST(CaseRunner, ReportsProgressUntilStopAndClearsStopOnDestruction) {
    const Machine machine = make_simulated_machine("node1");
    std::stop_source stop;
    std::vector<std::string> progress;
    const auto on_progress = [&](std::size_t done_count, std::size_t total_count, const std::string& name) {
        progress.push_back(std::to_string(done_count) + '/' + std::to_string(total_count) + ' ' + name);
    };
    {
        CaseRunner runner(machine, {.stop_token = stop.get_token(), .on_progress = on_progress});
        runner.set_remaining_count(3);
        runner.run_case({"first"}, [] {});
        runner.run_case({.name = "first", .is_repetition = true}, [] {});
        runner.run_case({"second"}, [&] { stop.request_stop(); });
        EXPECT_TRUE(runner.run_case({"third"}, [] {}).is_interrupted());
    }
    EXPECT_THAT(progress, ElementsAre("0/3 first", "1/3 second"));
    EXPECT_FALSE(machine.session->is_stop_requested());
}

TEST(StoppingRule, FixedCountAndDurationIgnoreBudgetAndStability) {
    EXPECT_FALSE(is_sampling_done({.sample_count = 9}, 8, Seconds{99}, {}, true));
    EXPECT_TRUE(is_sampling_done({.sample_count = 9}, 9, Seconds{}));
    EXPECT_FALSE(is_sampling_done({.duration = Seconds{2}}, 5'000'000, Seconds{1}, {.max = 10}, true));
    EXPECT_FALSE(is_sampling_done({.duration = Seconds{2}}, 0, Seconds{2}));
    EXPECT_TRUE(is_sampling_done({.duration = Seconds{2}}, 1, Seconds{2}));
}

TEST(StoppingRule, AdaptiveSamplingEndsAtBudgetStabilityOrMaxCount) {
    EXPECT_FALSE(is_sampling_done({}, 2, Seconds{99}, {}, true));
    EXPECT_FALSE(is_sampling_done({}, 3, Seconds{}));
    EXPECT_TRUE(is_sampling_done({}, 3, Seconds{0.1}));
    EXPECT_TRUE(is_sampling_done({}, 3, Seconds{}, {}, true));
    EXPECT_TRUE(is_sampling_done({}, 10, Seconds{}, {.max = 10}));
}

}  // namespace
}  // namespace ferry::test
