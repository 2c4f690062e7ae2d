#pragma once

#include <functional>
#include <map>
#include <set>

#include "cli/fleet/rank_agent.h"

namespace ferry::cli {

/// Runs on rank 0: sends the requests and merges the responses.
class Coordinator {
public:
    /// If there is a plan, `command_line.plan.text` must be set before `measure_hosts` is called.
    Coordinator(fleet::MpiCommunicator& communicator, RankAgent& agent, const FleetCommandLine& command_line);

    /// Measures every host, and each outlier a second time.
    void measure_hosts();
    void measure_pairs();
    /// Returns the report of what has been measured so far.
    Report make_report();
    /// Ends every rank.
    [[noreturn]] void shut_down(int status);

private:
    using RequestsByRank = std::map<int, RankRequest>;
    using ResponseHandler = std::function<void(int rank, const std::string& host, RankResponse)>;

    void collect_rank_info();
    void measure_ranks(const std::set<int>& ranks, fleet::Tag phase);
    /// A rank that does not respond within `timeout` is passed to `handle_response` as a timeout.
    void execute_requests(const RequestsByRank& requests, Seconds timeout,
                          const ResponseHandler& handle_response);
    void add_result(int rank, const std::string& host, const RankResponse& response, bool is_repeat);
    void save_result(int rank, const std::string& host, const std::string& json, bool is_repeat);
    [[nodiscard]] std::set<int> find_suspect_ranks();
    /// Returns the ranks that take part in transfers between hosts. Sets `pairs.uses_gpu_memory`.
    std::vector<int> set_up_pairs(fleet::PairMeasurements& pairs);

    fleet::MpiCommunicator* communicator_;
    RankAgent* agent_;
    const FleetCommandLine* command_line_;
    Clock::time_point start_time_ = Clock::now();
    std::string run_id_;
    fleet::RankAssignment assignment_;
    std::map<std::string, int> lowest_ranks_;  // of each host
    std::map<std::string, int> pair_ranks_;    // of each host that can take part in pairs
    fleet::HostResults fleet_;
    std::optional<fleet::PairMeasurements> pairs_;
    std::optional<Finding> save_failure_;
    bool should_abort_ = false;
};

}  // namespace ferry::cli
