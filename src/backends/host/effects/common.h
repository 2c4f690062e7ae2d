#pragma once

#include <memory>
#include <vector>

#include "core/numa_node.h"

/// Each effect is one file: its loop, the parameter that it sweeps, and its prediction.
namespace ferry::host::effects {

struct HostContext {
    std::vector<NumaNode*> nodes;  ///< all of the machine's; the threads run on the first
    EffectContext effect;

    [[nodiscard]] const DeviceInfo& get_info() const { return nodes.front()->get_info(); }
    [[nodiscard]] std::shared_ptr<Buffer> allocate_buffer(Bytes size) const {
        return nodes.front()->allocate_buffer(MemoryKind::pageable, size);
    }
    /// Returns a power of two near four times the last-level cache. Throws Error if that does not fit.
    [[nodiscard]] Bytes get_uncached_size() const;
    /// Returns the time of one call of `work` on each of `thread_count` simultaneous threads.
    [[nodiscard]] Seconds time_pass(int thread_count, const ThreadGroup::Task& work) const;
    /// Returns the median of `time_pass`, in seconds.
    [[nodiscard]] double measure_median_time(int thread_count, const ThreadGroup::Task& work) const {
        return effect.measure_median([&] { return time_pass(thread_count, work); });
    }
    /// Returns the seconds for one dependent load within the first `size` bytes, a power of two, of `buffer`.
    double measure_load_latency(Buffer& buffer, Bytes size) const;
};

Experiment make_cache_latency_experiment(const HostContext& host);
Experiment make_stride_experiment(const HostContext& host);
Experiment make_false_sharing_experiment(const HostContext& host);
Experiment make_streaming_stores_experiment(const HostContext& host);
Experiment make_remote_memory_experiment(const HostContext& host);

}  // namespace ferry::host::effects
