#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "core/deadline.h"

namespace ferry {

/// Blocks the transfers of one sample until all are queued, so that they overlap and their times exclude the
/// cost of queueing. Its release is time zero for every engine. It spins, since sleeping threads would wake
/// further apart than a short pass lasts.
class StartBarrier {
public:
    /// Adds `thread_count` host threads that will call `arrive_and_wait`.
    void expect_threads(int thread_count) { pending_thread_count_ += thread_count; }
    /// For engines that wait on something other than this object, such as a word that a GPU polls.
    void add_release_callback(std::function<void()> callback) {
        release_callbacks_.push_back(std::move(callback));
    }

    /// Spins until `release`, which the barrier's owner always calls.
    void arrive_and_wait() {
        --pending_thread_count_;
        // Yielding lets the releasing thread and other workers on an oversubscribed core run.
        while (!is_released_.load(std::memory_order_acquire)) std::this_thread::yield();
    }

    /// Releases the barrier when all expected threads have arrived, or at `deadline`.
    void release(Clock::time_point deadline) {
        poll_until([this] { return pending_thread_count_ <= 0; }, deadline);
        release_time_ = Clock::now();
        for (const auto& callback : release_callbacks_) callback();
        is_released_.store(true, std::memory_order_release);
    }

    /// Calls `enqueue` and then `release`, even if `enqueue` throws, so that no thread keeps waiting.
    void enqueue_and_release(const std::function<void()>& enqueue, Seconds timeout) try {
        enqueue();
        release(get_deadline(timeout));
    } catch (...) {
        release(Clock::now());
        throw;
    }

    [[nodiscard]] Seconds get_elapsed_time() const { return Clock::now() - release_time_; }

private:
    std::atomic<int> pending_thread_count_{0};
    std::atomic<bool> is_released_{false};
    Clock::time_point release_time_;
    std::vector<std::function<void()>> release_callbacks_;
};

}  // namespace ferry
