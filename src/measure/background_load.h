#pragma once

#include <fmt/format.h>

#include <future>
#include <stop_token>
#include <utility>

#include "core/device.h"

namespace ferry {

/// Bidirectional bulk copies between `device` and `peer`, by the engine of `device`.
class BackgroundLoad {
public:
    /// Throws Error, with the code `unavailable` if there are too few CPUs.
    BackgroundLoad(Device& device, Device& peer, Seconds timeout)
        : session_(&device.get_session()), timeout_(timeout) {
        const DeviceInfo& info = device.get_info();
        // The probe has a spinning thread at each end, and the load a thread for each direction.
        if (info.kind == DeviceKind::node && info.processor_count < 4)
            throw Error(ErrorCode::unavailable,
                        fmt::format("background load requires 4 CPUs on {}, which has {}",
                                    get_display_name(info), info.processor_count));
        const EngineKind engine_kind = info.kind == DeviceKind::node ? EngineKind::cpu : EngineKind::dma;
        const auto allocate_regions = [&](Device* owner) {
            const MemoryKind kind =
                owner->as_numa_node() != nullptr ? MemoryKind::pinned : MemoryKind::device;
            buffers_.push_back(owner->allocate_buffer(kind, copy_size));
            return std::vector<Region>{{buffers_.back().get(), {{}, copy_size}}};
        };
        for (const auto& [source, destination] : {std::pair(&peer, &device), {&device, &peer}})
            jobs_.push_back(device.prepare_job(
                engine_kind, {allocate_regions(source), allocate_regions(destination), copy_size}));
        pass_count_ = std::min(16, jobs_.front()->get_max_pass_count());
        // This loads the engine's kernels, which a driver cannot do while a persistent kernel runs.
        run_round();
    }

    /// Calls `work` while the copies run. Returns their total bandwidth. Throws Error.
    Bandwidth run_concurrently_with(const std::function<void()>& work) {
        std::packaged_task<Bandwidth(std::stop_token)> task([this](const std::stop_token& stop_token) {
            Stopwatch stopwatch(*session_);
            Seconds elapsed{};
            Bytes moved_bytes;
            while (!stop_token.stop_requested() || moved_bytes == Bytes{}) {
                run_round();
                // The stopwatch excludes a round in which the process was suspended.
                if (const Seconds now = stopwatch.read_elapsed(); now > std::exchange(elapsed, now))
                    moved_bytes += copy_size * jobs_.size() * static_cast<std::uint64_t>(pass_count_);
            }
            return moved_bytes / elapsed;
        });
        std::future<Bandwidth> rate = task.get_future();
        std::jthread thread(std::move(task));
        work();
        thread.request_stop();
        return rate.get();
    }

private:
    /// Exceeds a core's private caches, yet lets a copy engine switch to other work every few 100 us.
    static constexpr Bytes copy_size = 16_MiB;

    void run_round() {
        const auto barrier = std::make_shared<StartBarrier>();
        const auto enqueue = [&] {
            for (const auto& job : jobs_) job->enqueue_passes(barrier, 0, pass_count_);
        };
        barrier->enqueue_and_release(enqueue, timeout_);
        for (const auto& job : jobs_)
            wait_for_completion(*session_, std::bind_front(&Job::wait_until, job.get()), timeout_,
                                "the load");
    }

    SessionState* session_;
    Seconds timeout_;
    int pass_count_ = 1;
    std::vector<std::unique_ptr<Buffer>> buffers_;
    std::vector<std::unique_ptr<Job>> jobs_;
};

}  // namespace ferry
