#pragma once

#include <sys/types.h>

#include <optional>

#include "cli/fleet/messages.h"
#include "cli/fleet_command_line.h"

namespace ferry::cli {

/// A child process that handles one request, so that a driver's crash or hang does not end the MPI job.
class WorkerProcess : NonCopyable {
public:
    using Handler = std::function<std::string(const std::string& request)>;

    /// Must precede the start of any thread, and of MPI. Throws Error.
    explicit WorkerProcess(const Handler& handle_request);
    ~WorkerProcess();

    /// Calls `on_poll`, which may throw, periodically. Throws Error if the process dies or `deadline` passes.
    std::string run_request(const std::string& request, Clock::time_point deadline,
                            const std::function<void()>& on_poll);

private:
    int socket_ = -1;
    pid_t process_ = 0;
};

/// Executes the coordinator's requests on one rank, including rank 0.
class RankAgent {
public:
    /// Forks, so it must precede all threads and MPI. Each measurement fails with `usage_error`, if set.
    RankAgent(const FleetCommandLine& command_line, Arguments arguments, std::optional<Error> usage_error);

    void send_rank_info(fleet::MpiCommunicator& communicator) const;
    /// Executes `request` and sends the response to rank 0.
    void handle_request(fleet::MpiCommunicator& communicator, const RankRequest& request);

private:
    /// Returns the serialized response.
    std::string run_worker(fleet::MpiCommunicator& communicator, const RankRequest& request);
    RankResponse set_up_pairs(fleet::MpiCommunicator& communicator, Bytes size);

    const FleetCommandLine* command_line_;
    std::optional<Error> usage_error_;
    // A process cannot fork safely once MPI runs, so each measurement has its worker from the start.
    WorkerProcess repeat_worker_;
    WorkerProcess first_worker_;
    std::optional<fleet::PairBenchmark> pair_benchmark_;
};

}  // namespace ferry::cli
