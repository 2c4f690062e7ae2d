#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "core/deadline.h"

namespace ferry {

/// Threads that stay bound to their CPUs and sleep between tasks, so that no sample includes starting one.
/// Thread n is bound to CPU n of the list, modulo its length. `ThreadGroup` is the interface to them.
class ThreadPool : NonCopyable {
public:
    ThreadPool(std::vector<int> cpus, std::function<void(int cpu)> bind_current_thread);
    ~ThreadPool();

    [[nodiscard]] std::size_t get_cpu_count() const { return cpus_.size(); }

private:
    friend class ThreadGroup;
    struct Worker;

    std::vector<int> cpus_;
    std::function<void(int)> bind_current_thread_;
    std::mutex mutex_;
    std::vector<std::unique_ptr<Worker>> workers_;
};

/// Threads of a pool that run one task at a time, each with its rank in the group.
class ThreadGroup : NonCopyable {
public:
    using Task = std::function<void(std::size_t rank)>;

    /// If `is_exclusive`, reserves the lowest unreserved threads, so that concurrent transfers get different
    /// CPUs. Otherwise it uses the lowest threads, reserved or not. Throws Error if a thread cannot start.
    ThreadGroup(std::shared_ptr<ThreadPool> pool, std::size_t thread_count, bool is_exclusive = true);
    /// Waits for the task, so declare the group after the members that its task uses.
    ~ThreadGroup();

    [[nodiscard]] std::size_t size() const { return workers_.size(); }
    [[nodiscard]] int get_cpu(std::size_t rank) const;
    /// Binds the calling thread to the CPU of rank 0, for a thread that may have to be detached.
    void bind_current_thread() const { pool_->bind_current_thread_(get_cpu(0)); }

    /// Requires that the group is idle. `task` must not throw.
    void start_task(Task task);
    bool is_idle();
    /// Returns false if the task is still running at `deadline`.
    bool wait_until(Clock::time_point deadline);
    /// Only for tasks that end in bounded time.
    void wait();

private:
    std::shared_ptr<ThreadPool> pool_;  // shared, since a detached thread's group may outlive its node
    bool is_exclusive_;
    std::vector<ThreadPool::Worker*> workers_;
    Task task_;
    std::mutex mutex_;
    std::condition_variable idle_condition_;
    std::size_t running_count_ = 0;
};

}  // namespace ferry
