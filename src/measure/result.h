#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "measure/case_runner.h"
#include "stats/statistics.h"

namespace ferry {

struct Corruption {
    std::string description;
    std::optional<Mismatch> first_mismatch{};  ///< empty if only a checksum was compared
    std::uint64_t bad_word_count = 0;
};

struct TransferResult {
    Transfer transfer;
    Status status = Status::ok;
    std::string reason{};
    std::optional<SkipCause> skip_cause{};
    std::optional<Corruption> corruption{};

    KernelVariant variant{};
    bool is_kernel_ignored = false;  ///< the engine does not have `EngineOptions::kernel`
    /// Each sample spans `pass_count` passes. A long run keeps a uniform subset; `time` covers all samples.
    std::vector<Interval> samples{};
    int pass_count = 1;
    SampleStatistics time{};                               ///< of one pass, in seconds
    std::vector<int> processors{};                         ///< of the workers in the last sample
    std::vector<std::vector<int>> processors_by_sample{};  ///< only with `keeps_processors`

    /// The span of one pass over all samples and all `foreground_count` foreground transfers of the test.
    SampleStatistics foreground_span{};
    std::size_t foreground_count = 0;

    Bytes moved_bytes{};     ///< by every pass: warm-up, timed or run for verification
    Bytes verified_bytes{};  ///< by the passes that were verified and correct
    bool is_verified = false;
    bool is_in_cache = false;
    bool is_aliased = false;
    Placement placement{};
    std::vector<const void*> source_addresses{};
    std::vector<const void*> destination_addresses{};

    [[nodiscard]] bool is_ok() const { return status == Status::ok; }
    [[nodiscard]] bool is_foreground() const { return !transfer.background; }
    [[nodiscard]] bool is_dry_run() const { return skip_cause == SkipCause::dry_run; }
    [[nodiscard]] CaseStatus get_case_status() const { return {status, reason, skip_cause}; }
    [[nodiscard]] Bandwidth get_rate() const { return transfer.bytes / Seconds{time.median}; }
    [[nodiscard]] Bandwidth get_mean_rate() const { return transfer.bytes / Seconds{time.mean}; }
    /// In bytes per second.
    [[nodiscard]] std::vector<double> compute_sample_rates() const;
};

/// The combined result of several concurrent transfers.
struct AggregateResult {
    Bytes bytes{};
    SampleStatistics span{};  ///< from the first start to the last end, for one pass, in seconds
    Bandwidth sum_of_rates{};
    std::vector<double> sample_rates{};  ///< in bytes per second

    [[nodiscard]] Bandwidth get_rate() const { return bytes / Seconds{span.median}; }
};

/// Aggregates the foreground transfers. Returns nullopt if there are none, or any transfer is not ok.
std::optional<AggregateResult> compute_aggregate(std::span<const TransferResult> transfers);
/// Aggregates the transfers for which `is_selected` returns true.
std::optional<AggregateResult> compute_aggregate(
    std::span<const TransferResult> transfers, const std::function<bool(const TransferResult&)>& is_selected);
using EngineAggregates = std::map<std::pair<EngineKind, int>, std::optional<AggregateResult>>;
/// Aggregates the transfers of each engine, by its kind and index.
EngineAggregates compute_engine_aggregates(std::span<const TransferResult> transfers);
/// Returns a failed transfer, else a skipped one, else the first.
const TransferResult& find_worst_transfer(std::span<const TransferResult> transfers);
/// Returns the index of the first element of `rates` within 1% of the maximum.
std::size_t find_first_near_max(std::span<const Bandwidth> rates);

struct TestResult {
    std::size_t number = 0;  ///< counts from 1, in execution order
    std::vector<TransferResult> transfers{};
    SampleStatistics host_time{};  ///< of one pass by the host clock, from the barrier to the last completion
};

enum class SamplingPhase : std::uint8_t { before_samples, after_samples };
/// Called while a test's memory is allocated, so that the user can attach a profiler.
using PhaseCallback = std::function<void(const TestResult&, SamplingPhase)>;

/// Maps an index in `TestResult::transfers` to the reason for that transfer's failure.
using ReasonsByTransfer = std::map<std::size_t, std::string>;
/// Gives `status` to the transfers in `reasons`, or to all if it is empty, and skips the others. A transfer
/// that has failed already keeps its status.
void record_failure(TestResult& result, const CaseStatus& status, const ReasonsByTransfer& reasons = {});

}  // namespace ferry
