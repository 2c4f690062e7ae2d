#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>

#include "core/non_copyable.h"
#include "ferry/error.h"

namespace ferry {

/// The state that a session's devices and threads share. All members are thread-safe, and all but
/// `throw_if_stop_requested` are async-signal-safe.
class SessionState : NonCopyable {
public:
    /// Whether the token of any existing `StopLink` has a stop request.
    [[nodiscard]] bool is_stop_requested() const noexcept { return stop_request_count_ > 0; }
    void throw_if_stop_requested() const {
        if (is_stop_requested()) throw Error(ErrorCode::interrupted, "interrupted");
    }

    /// Called on SIGCONT, and when a wait overruns by 1 s, since a cgroup freezer sends no signal.
    void record_suspension() noexcept { ++suspension_count_; }
    [[nodiscard]] std::uint64_t get_suspension_count() const noexcept { return suspension_count_; }

    /// Records that a device or a driver call was left running. A driver's exit handlers may then block.
    void record_hang() noexcept { ++hang_count_; }
    [[nodiscard]] std::uint64_t get_hang_count() const noexcept { return hang_count_; }

private:
    friend class StopLink;

    std::atomic<int> stop_request_count_{0};
    std::atomic<std::uint64_t> suspension_count_{0};
    std::atomic<std::uint64_t> hang_count_{0};
};

/// While this object exists, a stop request on `stop_token` is one on `session`. Links may be nested.
class StopLink : NonCopyable {
public:
    StopLink(std::shared_ptr<SessionState> session, const std::stop_token& stop_token)
        : session_(std::move(session)), callback_(std::in_place, stop_token, [this] {
              has_requested_stop_ = true;
              ++session_->stop_request_count_;
          }) {}
    ~StopLink() {
        callback_.reset();  // waits for a callback that runs on another thread
        if (has_requested_stop_) --session_->stop_request_count_;
    }

private:
    std::shared_ptr<SessionState> session_;
    bool has_requested_stop_ = false;
    std::optional<std::stop_callback<std::function<void()>>> callback_;
};

/// Whether a device still responds. The device shares it with its aliases, its driver context and its
/// buffers, which may outlive it.
class DeviceHealth : NonCopyable {
public:
    explicit DeviceHealth(std::shared_ptr<SessionState> session) : session_(std::move(session)) {}

    [[nodiscard]] SessionState& get_session() const { return *session_; }
    [[nodiscard]] bool is_unresponsive() const noexcept { return is_unresponsive_; }
    /// From now on, memory that the device owns or may access is leaked, since freeing it could block or let
    /// the device overwrite a later allocation.
    void mark_unresponsive() noexcept {
        is_unresponsive_ = true;
        session_->record_hang();
    }

private:
    std::shared_ptr<SessionState> session_;
    std::atomic<bool> is_unresponsive_{false};
};

}  // namespace ferry
