#pragma once

#include <algorithm>
#include <cstdint>
#include <expected>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/buffer.h"
#include "core/operands.h"
#include "core/start_barrier.h"
#include "ferry/options/engine.h"
#include "ferry/plan.h"

namespace ferry {

/// The nesting orders of Unroll steps, Wavefronts and Compute units in the strided kernel, innermost first.
inline const std::vector<std::string> stride_orders{"UWC", "UCW", "WUC", "WCU", "CUW", "CWU"};

inline const std::vector<std::string> kernel_names{"vector", "bulk", "stream", "cached", "memcpy", "staged"};

struct OperandSpec {
    MemoryKind kind = MemoryKind::pinned;
    const Device* owner = nullptr;
};

/// A transfer before its memory is allocated.
struct TransferSpec {
    std::vector<OperandSpec> sources{};
    std::vector<OperandSpec> destinations{};
    Bytes bytes{};   ///< zero if the size is not chosen yet
    Bytes offset{};  ///< of every operand from a page boundary
    std::optional<int> queue{};
    Access access = Access::bulk;
    EngineOptions engine_options{};

    /// Returns the sources and then the destinations.
    [[nodiscard]] std::vector<OperandSpec> get_operands() const;
};

/// The error is the reason for skipping the transfer.
using SupportResult = std::expected<void, std::string>;

/// A transfer with its memory allocated. All regions have the same offset from a page boundary.
struct TransferRequest {
    std::vector<Region> sources{};
    std::vector<Region> destinations{};
    Bytes bytes{};
    int worker_count = 1;
    std::optional<int> queue{};
    Access access = Access::bulk;
    std::uint32_t seed = 0;  ///< of the ramp pattern that a transfer with no source writes
    EngineOptions engine_options{};
};

/// `get_address` returns the address of a `Region` in the engine's address space.
template <typename GetAddress>
Operands make_operands(const TransferRequest& request, GetAddress get_address) {
    static_assert(Operands::capacity == max_buffers_per_side);
    Operands operands{.source_count = static_cast<int>(request.sources.size()),
                      .destination_count = static_cast<int>(request.destinations.size()),
                      .word_count = words_in(request.bytes),
                      .seed = request.seed};
    std::ranges::transform(request.sources, operands.sources, get_address);
    std::ranges::transform(request.destinations, operands.destinations, get_address);
    return operands;
}

/// One implementation of a job, among which autotuning selects.
struct KernelVariant {
    std::string kernel;
    std::string config{};
};

/// Times since the release of the start barrier.
struct Interval {
    Seconds start{};
    Seconds end{};

    [[nodiscard]] Seconds get_duration() const { return end - start; }
    [[nodiscard]] Interval merge_with(Interval rhs) const {
        return {std::min(start, rhs.start), std::max(end, rhs.end)};
    }
};

/// A mismatch that `Job::enqueue_verified_passes` detected between two passes.
struct PassMismatch {
    std::size_t destination_index = 0;
    VerifyResult verify_result{};
};

struct JobResult {
    Interval interval{};
    /// With no destination: the wrapping sum of all words read in the last `checksum_pass_count` passes.
    std::uint32_t checksum = 0;
    int checksum_pass_count = 1;
    std::vector<int> processor_ids{};   ///< the CPU or SM that each worker ran on
    std::uint32_t last_chase_pass = 0;  ///< for `PointerChase::get_start_index`; a job's first pass is 1
    int simulated_pass_count = 0;       ///< passes that were modeled and moved no data
    std::optional<PassMismatch> mismatch{};
};

/// One transfer, prepared on an engine. A sample is `enqueue_passes`, the release of the barrier,
/// `wait_until`, then `get_result`. The destructor cancels the work, or marks the device unresponsive.
class Job : NonCopyable {
public:
    virtual ~Job() = default;

    /// Never empty; the likely fastest variant is first.
    [[nodiscard]] virtual std::vector<KernelVariant> get_variants() const = 0;
    /// Returns the number of passes that can be queued before the barrier is released.
    [[nodiscard]] virtual int get_max_pass_count() const = 0;

    /// Queues the transfer `pass_count` times, to start when `barrier` is released.
    virtual void enqueue_passes(const std::shared_ptr<StartBarrier>& barrier, std::size_t variant_index,
                                int pass_count) = 0;
    /// Whether the job implements `enqueue_verified_passes`.
    [[nodiscard]] virtual bool can_verify_passes() const { return false; }
    /// As `enqueue_passes`, but after each pass except the last, the engine compares the destinations with
    /// `expected` and poisons them. Only a CPU job excludes that from its interval.
    virtual void enqueue_verified_passes(const std::shared_ptr<StartBarrier>& barrier,
                                         std::size_t variant_index, int pass_count, const Pattern& expected);
    /// Returns false if the work is not complete by `deadline`; it may then be called again.
    virtual bool wait_until(Clock::time_point deadline) = 0;
    virtual JobResult get_result() = 0;

    /// Runs one pass of the first variant to completion. Throws Error after `timeout`. A stop request does
    /// not end the wait, so that a stream can complete its batches.
    virtual void run_once(Seconds timeout);
};

class Engine : NonCopyable {
public:
    virtual ~Engine() = default;

    /// Called before anything is allocated, and in a dry run.
    [[nodiscard]] virtual SupportResult check_support(const TransferSpec& spec) const = 0;
    /// Requires that `check_support` accepts the transfer. Callers use `Device::prepare_job`.
    virtual std::unique_ptr<Job> prepare_job(const TransferRequest& request) = 0;
};

}  // namespace ferry
