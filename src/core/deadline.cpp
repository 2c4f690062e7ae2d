#include "core/deadline.h"

#include <fmt/format.h>

#include <system_error>
#include <utility>

namespace ferry {
namespace {

using namespace std::chrono_literals;

constexpr auto wait_slice = 20ms;

void record_overrun(SessionState& session, Clock::time_point expected_wakeup) {
    if (Clock::now() - expected_wakeup > 1s) session.record_suspension();
}

}  // namespace

void sleep_detecting_suspension(SessionState& session, Seconds duration) {
    const auto wakeup = get_deadline(duration);
    std::this_thread::sleep_until(wakeup);
    record_overrun(session, wakeup);
}

Seconds Stopwatch::read_elapsed() {
    const auto now = Clock::now();
    if (const std::uint64_t count = session_->get_suspension_count(); count == suspension_count_) {
        elapsed_ += now - std::exchange(last_reading_, now);
    } else {
        // The suspension may have come after `now` was read.
        suspension_count_ = count;
        last_reading_ = Clock::now();
    }
    return elapsed_;
}

bool Deadline::has_expired() {
    const auto now = Clock::now();
    const Clock::duration interval = now - std::exchange(last_check_, now);
    // One `wait_slice` always counts, so that a wait whose every check is slow still ends.
    if (interval > 100ms)
        expiry_ += std::min<Clock::duration>(interval - wait_slice,
                                             Clock::time_point::max() - std::max(expiry_, now));
    return now >= expiry_;
}

Error make_timeout_error(std::string_view operation, Seconds timeout) {
    return {ErrorCode::timeout, fmt::format("{} did not finish within {}", operation, to_string(timeout))};
}

void wait_for_completion(SessionState& session, const std::function<bool(Clock::time_point)>& timed_wait,
                         Seconds timeout, std::string_view operation) {
    for (Deadline deadline(timeout);;) {
        session.throw_if_stop_requested();
        const auto expiry = std::min(deadline.get_expiry(), get_deadline(wait_slice));
        const bool is_finished = timed_wait(expiry);
        record_overrun(session, expiry);
        if (is_finished) return;
        if (deadline.has_expired()) throw make_timeout_error(operation, timeout);
    }
}

bool poll_until(const std::function<bool()>& is_ready, Clock::time_point expiry) {
    // Short waits spin, since a sleep overshoots them. Long ones leave the core to the measured threads.
    const auto spin_end = get_deadline(200us);
    for (Deadline deadline(expiry); !is_ready();) {
        if (deadline.has_expired()) return false;
        if (Clock::now() < spin_end) {
            std::this_thread::yield();
        } else {
            std::this_thread::sleep_for(50us);
        }
    }
    return true;
}

std::jthread start_thread(std::packaged_task<void()> task, ErrorCode failure_code) try {
    return std::jthread(std::move(task));
} catch (const std::system_error& error) {
    throw Error(failure_code, fmt::format("cannot create a thread: {}", error.what()),
                "raise ulimit -u, ulimit -v or the control group's pids.max");
}

AsyncCall::AsyncCall(std::shared_ptr<DeviceHealth> health, std::function<void()> call)
    : health_(std::move(health)) {
    std::packaged_task<void()> task(std::move(call));
    result_ = task.get_future();
    thread_ = start_thread(std::move(task), ErrorCode::failed);
}

AsyncCall::~AsyncCall() {
    const auto has_returned = [this] { return result_.wait_for(wait_slice) == std::future_status::ready; };
    if (poll_until(has_returned, get_deadline(500ms))) return;
    thread_.detach();
    health_->mark_unresponsive();
}

bool AsyncCall::wait_until(Clock::time_point expiry) const {
    if (result_.wait_until(expiry) != std::future_status::ready) return false;
    result_.get();
    return true;
}

void AsyncCall::wait_for(Seconds timeout, std::string_view operation) const {
    wait_for_completion(health_->get_session(), std::bind_front(&AsyncCall::wait_until, this), timeout,
                        operation);
}

}  // namespace ferry
