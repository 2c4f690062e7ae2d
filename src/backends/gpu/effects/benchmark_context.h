#pragma once

#include <functional>
#include <memory>

#include "backends/gpu/runtime_api.h"
#include "core/effect.h"
#include "core/non_copyable.h"
#include "ferry/plan.h"

/// Each effect is one file: its kernel, the parameter that it sweeps, and what theory predicts.
namespace ferry::gpu::effects {

inline constexpr double kib = 1024;
inline constexpr double mib = 1024 * kib;
inline constexpr unsigned threads_per_block = 512;

/// The limits that the device reports. Sizes are in bytes.
struct DeviceLimits {
    int processor_count = 0;
    int max_blocks_per_processor = 0;
    double shared_per_processor = 0;
    double shared_per_block = 0;
    double shared_reserved = 0;  ///< reserved by the system for each block
    double l2_size = 0;
    double fetch_granularity = 0;  ///< the minimum size of a memory fetch
    double free_memory = 0;
    double link_rate = 0;  ///< see `EffectContext::link_rate`
};

using SharedWords = std::shared_ptr<unsigned>;

/// The operations on one GPU that effects use. They throw Error. The implementation is in gpu_effects.cpp,
/// since it needs C++23.
class BenchmarkContext : NonCopyable {
public:
    virtual ~BenchmarkContext() = default;

    DeviceLimits limits;
    StreamHandle stream = nullptr;
    StreamHandle second_stream = nullptr;
    EventHandle event = nullptr;
    unsigned* total = nullptr;  ///< a word of device memory to which kernels add their results

    virtual SharedWords allocate_words(MemoryKind kind, double bytes) = 0;
    virtual void migrate_to_host(unsigned* managed, double bytes) = 0;

    /// Returns the median GPU time of `work` on `stream`. Each run must leave `expected` in `total`.
    virtual double time_on_device(unsigned expected, const std::function<void()>& work) = 0;
    /// Returns the median host time until `stream` is idle after `work`. `prepare` is not timed.
    virtual double time_on_host(unsigned expected, const std::function<void()>& prepare,
                                const std::function<void()>& work) = 0;

    /// Returns a number of blocks of `threads_per_block` that fills the GPU.
    [[nodiscard]] unsigned get_block_count() const {
        return 4 * static_cast<unsigned>(limits.processor_count);
    }
};

using SharedBenchmarkContext = std::shared_ptr<BenchmarkContext>;

/// These functions enqueue a kernel on `context.stream`. `fill_sequence` sets word i to `first + i`.
void fill_sequence(const BenchmarkContext& context, unsigned* words, std::size_t count, unsigned first);
void add_to_total(const BenchmarkContext& context, const unsigned* words, std::size_t count);
/// Returns the sum of an arithmetic series, modulo 2^32.
inline unsigned sum_series(unsigned first, unsigned step, unsigned long long count) {
    return static_cast<unsigned>(first * count + step * (count * (count - 1) / 2));
}

/// Returns the seconds per load in a chain of `link_count` links, a power of two, `pitch` bytes apart.
double time_chase(BenchmarkContext& context, unsigned* words, unsigned link_count, std::size_t pitch,
                  bool should_bypass_l1);

Experiment make_bank_conflicts_experiment(const SharedBenchmarkContext& context);
Experiment make_coalescing_experiment(const SharedBenchmarkContext& context);
Experiment make_occupancy_experiment(const SharedBenchmarkContext& context);
Experiment make_cache_latency_experiment(const SharedBenchmarkContext& context);
Experiment make_tlb_reach_experiment(const SharedBenchmarkContext& context);
Experiment make_atomics_experiment(const SharedBenchmarkContext& context);
Experiment make_divergence_experiment(const SharedBenchmarkContext& context);
Experiment make_transfer_size_experiment(const SharedBenchmarkContext& context);
Experiment make_host_memory_experiment(const SharedBenchmarkContext& context);
Experiment make_overlap_experiment(const SharedBenchmarkContext& context);

}  // namespace ferry::gpu::effects
