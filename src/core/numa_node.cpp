#include "core/numa_node.h"

#include <algorithm>

namespace ferry {

std::vector<double> NumaNode::time_parallel(int thread_count, int pass_count,
                                            const ThreadGroup::Task& work) const {
    struct Pass {
        StartBarrier barrier;
        std::vector<Interval> intervals;  ///< by rank
    };
    std::vector<Pass> passes(static_cast<std::size_t>(pass_count));
    ThreadGroup threads(get_thread_pool(), static_cast<std::size_t>(thread_count));
    for (Pass& pass : passes) {
        pass.barrier.expect_threads(thread_count - 1);
        pass.intervals.resize(threads.size());
    }
    threads.start_task([&](std::size_t rank) {
        for (auto& [barrier, intervals] : passes) {
            rank == 0 ? barrier.release(Clock::time_point::max()) : barrier.arrive_and_wait();
            const Seconds start = barrier.get_elapsed_time();
            if (!get_session().is_stop_requested()) work(rank);
            intervals[rank] = {start, barrier.get_elapsed_time()};
        }
    });
    threads.wait();
    get_session().throw_if_stop_requested();
    return to_vector(passes, [](const Pass& pass) {
        const auto span = std::ranges::fold_left(pass.intervals, pass.intervals[0], &Interval::merge_with);
        return span.get_duration().count();
    });
}

}  // namespace ferry
