#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <optional>
#include <string_view>
#include <thread>

#include "core/session_state.h"
#include "ferry/units.h"

namespace ferry {

using Clock = std::chrono::steady_clock;

inline Clock::time_point get_deadline(Seconds delay) {
    return Clock::now() + std::chrono::duration_cast<Clock::duration>(delay);
}

/// Timeout for canceled work to finish. After it, the device is marked unresponsive.
inline constexpr Seconds grace_period{2};

/// Returns the timeout for starting a driver or filling memory, which can exceed that of a transfer.
inline Seconds get_setup_timeout(Seconds timeout) { return std::max(timeout, Seconds{60}); }

/// Sleeps for `duration`, and records an overrun of 1 s as a suspension.
void sleep_detecting_suspension(SessionState& session, Seconds duration);

/// Bounds the repetitions of a measurement, so that a process that is suspended constantly still finishes.
inline constexpr int max_suspended_attempts = 5;

/// Calls `measure`, and again if the process was suspended during the call. Returns the last result.
template <typename Measure>
auto repeat_if_suspended(const SessionState& session, Measure measure) {
    for (int attempt = 0;; ++attempt) {
        const std::uint64_t initial_count = session.get_suspension_count();
        auto result = measure();
        const bool was_suspended = session.get_suspension_count() != initial_count;
        if (!was_suspended || attempt == max_suspended_attempts) return result;
    }
}

/// Measures elapsed time, excluding each interval between two readings in which the process was suspended.
class Stopwatch {
public:
    explicit Stopwatch(const SessionState& session) : session_(&session) {}

    Seconds read_elapsed();

private:
    const SessionState* session_;
    std::uint64_t suspension_count_ = session_->get_suspension_count();
    Clock::time_point last_reading_ = Clock::now();
    Seconds elapsed_{};
};

/// A deadline that is postponed by the time for which the process did not run.
class Deadline {
public:
    explicit Deadline(Clock::time_point expiry) : expiry_(expiry) {}
    explicit Deadline(Seconds timeout) : expiry_(get_deadline(timeout)) {}

    /// Call this at least every 100 ms: a longer interval is treated as a suspension.
    bool has_expired();
    [[nodiscard]] Clock::time_point get_expiry() const { return expiry_; }

private:
    Clock::time_point expiry_;
    Clock::time_point last_check_ = Clock::now();
};

Error make_timeout_error(std::string_view operation, Seconds timeout);

/// Calls `timed_wait` until it returns true; its argument is the time by which it must return.
/// Throws Error, naming `operation`, after `timeout`, or when a stop is requested.
void wait_for_completion(SessionState& session, const std::function<bool(Clock::time_point)>& timed_wait,
                         Seconds timeout, std::string_view operation);

/// Calls `is_ready` until it returns true. Returns false at `expiry`, which a suspension postpones.
bool poll_until(const std::function<bool()>& is_ready, Clock::time_point expiry);

/// Busy-waits with few clock reads, for waits of microseconds. Throws Error as `wait_for_completion` does.
template <typename Predicate>
void spin_until(const SessionState& session, Predicate is_ready, Seconds timeout,
                std::string_view operation) {
    constexpr unsigned polls_per_check = 1U << 14U;
    for (std::optional<Deadline> deadline;;) {
        for (unsigned poll_count = 0; poll_count < polls_per_check; ++poll_count) {
            if (is_ready()) return;
        }
        if (!deadline) deadline.emplace(timeout);
        session.throw_if_stop_requested();
        if (deadline->has_expired() && !is_ready()) throw make_timeout_error(operation, timeout);
    }
}

/// Throws Error with `failure_code` if the thread cannot be created.
std::jthread start_thread(std::packaged_task<void()> task, ErrorCode failure_code);

/// Runs `call` on a new thread. If the call has not returned 500 ms into the destructor, the thread is
/// detached and `health` is marked unresponsive, so `call` must own everything that it uses.
class AsyncCall : NonCopyable {
public:
    /// Throws Error if the thread cannot start.
    AsyncCall(std::shared_ptr<DeviceHealth> health, std::function<void()> call);
    /// For a call that belongs to no single device. A hang is recorded in `session` only.
    AsyncCall(std::shared_ptr<SessionState> session, std::function<void()> call)
        : AsyncCall(std::make_shared<DeviceHealth>(std::move(session)), std::move(call)) {}
    ~AsyncCall();

    /// Returns false if the call has not returned by `expiry`. Rethrows its exception.
    [[nodiscard]] bool wait_until(Clock::time_point expiry) const;
    /// Throws Error as `wait_for_completion` does.
    void wait_for(Seconds timeout, std::string_view operation) const;

private:
    std::shared_ptr<DeviceHealth> health_;
    std::shared_future<void> result_;
    std::jthread thread_;
};

/// Adds a timeout to a blocking call, such as a driver's initialization. `owner` is as for `AsyncCall`.
template <typename Owner>
void call_with_timeout(const std::shared_ptr<Owner>& owner, Seconds timeout, std::string_view operation,
                       std::function<void()> call) {
    AsyncCall(owner, std::move(call)).wait_for(timeout, operation);
}

}  // namespace ferry
