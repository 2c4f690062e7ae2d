#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "analysis/fleet/pairs.h"
#include "commands/mpi/communicator.h"

namespace ferry::fleet {

/// One host's part in the rounds. Hosts are identified by rank.
struct PairSchedule {
    std::vector<Step> steps{};
    /// The host's neighbors in the barrier tree.
    std::optional<int> parent{};
    std::vector<int> children{};
    int sample_count = 1;
    Seconds sample_timeout{};
    Seconds total_timeout{};
};

/// Moves and verifies data between this host and others.
class PairBenchmark {
public:
    /// Allocates in the first GPU's memory if `uses_gpu`. `fault` applies to what this host sends. Throws
    /// Error.
    PairBenchmark(MpiCommunicator& communicator, Machine machine, bool uses_gpu, Bytes size, Fault fault);

    /// Returns one result per step, without host names. Only those of steps with a sender are measurements.
    std::vector<PairResult> run_schedule(const PairSchedule& schedule);

private:
    /// Returns `ok` if all hosts arrived and none has passed its deadline.
    CaseStatus wait_at_barrier();
    /// Returns the status of the last barrier.
    CaseStatus run_step(Step step, PairResult& result);
    /// Calls `action` unless `step` has no partner, and removes the partners that a failure affects. Returns
    /// `ok` if only the send failed, which its receiver reports.
    CaseStatus run_action(Step& step, const std::function<void()>& action);
    /// These throw Error.
    void allocate_buffers();
    void prepare_buffers(const Step& step);
    Seconds time_transfer(Step& step);
    Seconds time_round_trips(const Step& step);
    [[nodiscard]] Pattern get_pattern(int sender) const;
    [[nodiscard]] int get_tag(int phase) const;

    MpiCommunicator* communicator_;
    Machine machine_;
    Device* owner_;
    MemoryKind kind_;
    Range range_;
    Fault fault_;
    std::unique_ptr<Buffer> source_;
    std::unique_ptr<Buffer> destination_;
    std::array<std::uint32_t, 2> ping_words_{};  // sent and received
    std::uint32_t sample_index_ = 0;             // equal on all hosts
    PairSchedule schedule_;
    Clock::time_point deadline_;
};

}  // namespace ferry::fleet
