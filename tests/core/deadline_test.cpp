#include "core/deadline.h"

#include "support/errors.h"

namespace ferry::test {
namespace {

class DeadlineTest : public testing::Test {
protected:
    [[nodiscard]] std::string capture_wait_error(Seconds timeout) const {
        const auto never_complete = [](Clock::time_point expiry) {
            return poll_until([] { return false; }, expiry);
        };
        return capture_error_message(
            [&] { wait_for_completion(*session_, never_complete, timeout, "the copy"); });
    }

    std::shared_ptr<SessionState> session_ = std::make_shared<SessionState>();
};

TEST_F(DeadlineTest, EndsWaitAtTimeout) {
    EXPECT_EQ(capture_wait_error(Seconds{0.01}), "the copy did not finish within 10 ms");
}

TEST_F(DeadlineTest, ExcludesTimeInWhichWaiterDidNotRun) {
    Deadline deadline(Seconds{0.2});
    std::this_thread::sleep_for(Seconds{0.3});
    EXPECT_FALSE(deadline.has_expired());
}

TEST_F(DeadlineTest, RepeatsSuspendedMeasurementUpToLimit) {
    for (const int suspension_count : {0, 2, 100}) {
        int call_count = 0;
        const int last_call = repeat_if_suspended(*session_, [&] {
            if (call_count < suspension_count) session_->record_suspension();
            return ++call_count;
        });
        EXPECT_EQ(last_call, 1 + std::min(suspension_count, max_suspended_attempts));
    }
}

TEST_F(DeadlineTest, EndsWaitOnStopRequestFromAnotherThread) {
    const std::stop_source stop_source;
    const StopLink link(session_, stop_source.get_token());
    const std::jthread thread([&] { stop_source.request_stop(); });
    EXPECT_EQ(capture_wait_error(Seconds{1000}), "interrupted");
}

TEST_F(DeadlineTest, WithdrawsStopRequestWithLastLink) {
    const std::stop_source stop_source;
    stop_source.request_stop();
    {
        const StopLink outer_link(session_, stop_source.get_token());
        {
            const StopLink inner_link(session_, stop_source.get_token());
        }
        EXPECT_TRUE(session_->is_stop_requested());
    }
    EXPECT_FALSE(session_->is_stop_requested());
}

TEST_F(DeadlineTest, KeepsNoStopRequestThatRacesWithDestructionOfLink) {
    for (int iteration = 0; iteration < 200; ++iteration) {
        const std::stop_source stop_source;
        auto link = std::make_unique<StopLink>(session_, stop_source.get_token());
        const std::jthread thread([&] { stop_source.request_stop(); });
        if (iteration % 2 == 0) std::this_thread::yield();
        link.reset();
        ASSERT_FALSE(session_->is_stop_requested());
    }
}

TEST_F(DeadlineTest, RethrowsErrorOfAsyncCall) {
    const auto throw_error = [] { throw Error(ErrorCode::failed, "driver error"); };
    EXPECT_EQ(
        capture_error_message([&] { call_with_timeout(session_, Seconds{100}, "the call", throw_error); }),
        "driver error");
    EXPECT_EQ(session_->get_hang_count(), 0);
}

TEST_F(DeadlineTest, MarksDeviceUnresponsiveWhenCallNeverReturns) {
    const auto health = std::make_shared<DeviceHealth>(session_);
    std::promise<void> release;
    const auto block = [released = release.get_future().share()] { released.wait(); };
    EXPECT_EQ(capture_error_message([&] { call_with_timeout(health, Seconds{0.01}, "the call", block); }),
              "the call did not finish within 10 ms");
    EXPECT_TRUE(health->is_unresponsive());
    EXPECT_EQ(session_->get_hang_count(), 1);
    release.set_value();
}

}  // namespace
}  // namespace ferry::test
