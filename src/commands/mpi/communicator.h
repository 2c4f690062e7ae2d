#pragma once

#include <mpi.h>

#include <cstdint>
#include <list>
#include <optional>
#include <string>

#include "core/deadline.h"
#include "platform/pci.h"

namespace ferry::fleet {

enum class Tag : std::uint8_t {
    rank_info,
    request,
    predecessor_done,
    measurement,
    repeated_measurement,
    pair_setup,
    pair_measurement,
    barrier_arrival,
    barrier_release,
    first_free,
};

struct Message {
    int sender = 0;
    std::string payload;
};

/// Sleeping leaves the CPU to a measurement on the same host. Spinning keeps the skew after a barrier low.
enum class PollingMode : std::uint8_t { sleep, spin };

/// Throws Error, naming `function_name`, unless `result` is MPI_SUCCESS.
void check_mpi(int result, const char* function_name);

/// Messages between ranks. No call waits for another rank without a deadline.
class MpiCommunicator : NonCopyable {
public:
    /// Ends the process if MPI has not started on all ranks within `timeout`.
    MpiCommunicator(const SessionState& session, Seconds timeout);

    [[nodiscard]] int get_rank() const { return rank_; }
    [[nodiscard]] int get_rank_count() const { return rank_count_; }

    /// Returns immediately. The message is transferred during later calls.
    void send_message(int receiver, Tag tag, std::string payload);
    void poll_sends();
    /// Returns a message from any rank, or nullopt if none has arrived by `deadline` or a stop was requested.
    std::optional<Message> receive_message(Tag tag, Clock::time_point deadline,
                                           PollingMode mode = PollingMode::sleep);

    /// Completes the pending sends, finalizes MPI, and exits with `status`.
    [[noreturn]] void finalize_and_exit(int status);
    /// Ends all ranks. Finalizing would wait for an unresponsive one.
    [[noreturn]] void abort_job(int status) const;

private:
    struct PendingMessage {
        Tag tag;
        Message message;
        MPI_Request request = MPI_REQUEST_NULL;
    };

    void start_receives(Tag tag);

    const SessionState* session_;
    int rank_ = 0;
    int rank_count_ = 1;
    std::list<PendingMessage> outgoing_;
    std::list<PendingMessage> incoming_;
};

/// Returns whether the MPI library says that it accepts addresses in the memory of `vendor`'s GPUs.
bool mpi_supports_gpu_memory(Vendor vendor);

}  // namespace ferry::fleet
