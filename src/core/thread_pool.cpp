#include "core/thread_pool.h"

#include <deque>

namespace ferry {

struct ThreadPool::Worker : NonCopyable {
    Worker(const ThreadPool& pool, int bound_cpu) : cpu(bound_cpu) {
        // Without noexcept, a task that throws would end the thread silently and block its group forever.
        std::packaged_task<void()> run_tasks([this, &pool]() noexcept {
            pool.bind_current_thread_(cpu);
            while (const auto task = wait_for_task()) task();
        });
        thread_ = start_thread(std::move(run_tasks), ErrorCode::unavailable);
    }
    ~Worker() { post_task({}); }

    /// An empty `task` ends the thread.
    void post_task(std::function<void()> task) {
        {
            const std::scoped_lock lock(mutex_);
            tasks_.push_back(std::move(task));
        }
        task_condition_.notify_one();
    }

    int cpu;
    bool is_reserved = false;  ///< guarded by the pool's mutex

private:
    std::function<void()> wait_for_task() {
        std::unique_lock lock(mutex_);
        task_condition_.wait(lock, [this] { return !tasks_.empty(); });
        auto task = std::move(tasks_.front());
        tasks_.pop_front();
        return task;
    }

    std::mutex mutex_;
    std::condition_variable task_condition_;
    std::deque<std::function<void()>> tasks_;
    std::jthread thread_;
};

ThreadPool::ThreadPool(std::vector<int> cpus, std::function<void(int)> bind_current_thread)
    : cpus_(std::move(cpus)), bind_current_thread_(std::move(bind_current_thread)) {}

ThreadPool::~ThreadPool() = default;

ThreadGroup::ThreadGroup(std::shared_ptr<ThreadPool> pool, std::size_t thread_count, bool is_exclusive)
    : pool_(std::move(pool)), is_exclusive_(is_exclusive) {
    const std::scoped_lock lock(pool_->mutex_);
    auto& all_workers = pool_->workers_;
    for (std::size_t index = 0; workers_.size() < thread_count; ++index) {
        const int cpu = pool_->cpus_[index % pool_->cpus_.size()];
        if (index == all_workers.size())
            all_workers.push_back(std::make_unique<ThreadPool::Worker>(*pool_, cpu));
        if (!is_exclusive || !all_workers[index]->is_reserved) workers_.push_back(all_workers[index].get());
    }
    for (ThreadPool::Worker* worker : workers_) worker->is_reserved |= is_exclusive;
}

ThreadGroup::~ThreadGroup() {
    wait();
    const std::scoped_lock lock(pool_->mutex_);
    for (ThreadPool::Worker* worker : workers_) worker->is_reserved &= !is_exclusive_;
}

int ThreadGroup::get_cpu(std::size_t rank) const { return workers_.at(rank)->cpu; }

void ThreadGroup::start_task(Task task) {
    {
        const std::scoped_lock lock(mutex_);
        task_ = std::move(task);
        running_count_ = workers_.size();
    }
    for (std::size_t rank = 0; rank < workers_.size(); ++rank) {
        workers_[rank]->post_task([this, rank] {
            task_(rank);
            const std::scoped_lock lock(mutex_);
            if (--running_count_ == 0) idle_condition_.notify_all();
        });
    }
}

bool ThreadGroup::is_idle() {
    const std::scoped_lock lock(mutex_);
    return running_count_ == 0;
}

bool ThreadGroup::wait_until(Clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    return idle_condition_.wait_until(lock, deadline, [this] { return running_count_ == 0; });
}

void ThreadGroup::wait() {
    std::unique_lock lock(mutex_);
    idle_condition_.wait(lock, [this] { return running_count_ == 0; });
}

}  // namespace ferry
