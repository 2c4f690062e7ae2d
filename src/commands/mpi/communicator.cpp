#include "commands/mpi/communicator.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <condition_variable>
#include <cstdlib>
#include <mutex>

namespace ferry::fleet {
namespace {

constexpr std::chrono::milliseconds polling_interval{2};

/// MPI's initialization and finalization wait for every rank, and take no timeout. Unless the returned thread
/// is destroyed within `timeout`, it prints `message` and ends the process with `status`.
std::jthread start_watchdog(Seconds timeout, int status, std::string message) {
    return std::jthread([=, message = std::move(message)](const std::stop_token& stop_token) {
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any().wait_until(lock, stop_token, get_deadline(timeout),
                                                 [] { return false; });
        if (stop_token.stop_requested()) return;
        (void)std::fputs(message.c_str(), stderr);
        std::_Exit(status);
    });
}

/// Flushes all output, and returns a watchdog for the rest of the shutdown.
std::jthread start_shutdown(int rank_count, int status) {
    (void)std::fflush(nullptr);
    // Rank 0 may need a new connection to each rank, and all ranks wait for the last one.
    return start_watchdog(Seconds{10 + 0.002 * rank_count}, status, "");
}

bool is_request_complete(MPI_Request& request) {
    int is_complete = 0;
    // The receiver reports a failed send as a timeout, and a failed receive as an invalid message.
    return MPI_Test(&request, &is_complete, MPI_STATUS_IGNORE) != MPI_SUCCESS || is_complete != 0;
}

}  // namespace

void check_mpi(int result, const char* function_name) {
    if (result == MPI_SUCCESS) return;
    std::array<char, MPI_MAX_ERROR_STRING> description{};
    int length = 0;
    MPI_Error_string(result, description.data(), &length);
    throw Error(ErrorCode::failed, fmt::format("{} failed: {}", function_name, description.data()));
}

MpiCommunicator::MpiCommunicator(const SessionState& session, Seconds timeout) : session_(&session) {
    const auto watchdog = start_watchdog(
        timeout, 1, "ferry-fleet: MPI did not start on all ranks within " + to_string(timeout) + '\n');
    int level = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count_);
}

void MpiCommunicator::send_message(int receiver, Tag tag, std::string payload) {
    PendingMessage& pending = outgoing_.emplace_back(PendingMessage{tag, {rank_, std::move(payload)}});
    if (MPI_Isend(pending.message.payload.data(), static_cast<int>(pending.message.payload.size()), MPI_BYTE,
                  receiver, static_cast<int>(tag), MPI_COMM_WORLD, &pending.request) != MPI_SUCCESS)
        outgoing_.pop_back();
}

void MpiCommunicator::poll_sends() {
    outgoing_.remove_if([](PendingMessage& pending) { return is_request_complete(pending.request); });
}

void MpiCommunicator::start_receives(Tag tag) {
    // With this many at once, neither a sleeping sender nor a stalled one delays the rest. The limit is per
    // tag, since receives from ranks that stalled in an earlier phase never complete.
    constexpr std::ptrdiff_t max_pending_count = 64;
    for (auto count = std::ranges::count(incoming_, tag, &PendingMessage::tag); count < max_pending_count;
         ++count) {
        int is_found = 0;
        MPI_Message handle{};
        MPI_Status status{};
        check_mpi(
            MPI_Improbe(MPI_ANY_SOURCE, static_cast<int>(tag), MPI_COMM_WORLD, &is_found, &handle, &status),
            "MPI_Improbe");
        if (is_found == 0) return;
        int length = 0;
        MPI_Get_count(&status, MPI_BYTE, &length);
        PendingMessage& pending = incoming_.emplace_back(
            PendingMessage{tag, {status.MPI_SOURCE, std::string(static_cast<std::size_t>(length), '\0')}});
        check_mpi(MPI_Imrecv(pending.message.payload.data(), length, MPI_BYTE, &handle, &pending.request),
                  "MPI_Imrecv");
    }
}

std::optional<Message> MpiCommunicator::receive_message(Tag tag, Clock::time_point deadline,
                                                        PollingMode mode) {
    for (Deadline expiry(deadline);;) {
        poll_sends();
        start_receives(tag);
        const auto completed = std::ranges::find_if(incoming_, [&](PendingMessage& pending) {
            return pending.tag == tag && is_request_complete(pending.request);
        });
        if (completed != incoming_.end()) {
            Message message = std::move(completed->message);
            incoming_.erase(completed);
            return message;
        }
        if (expiry.has_expired() || session_->is_stop_requested()) return std::nullopt;
        if (mode == PollingMode::spin)
            std::this_thread::yield();
        else
            std::this_thread::sleep_for(polling_interval);
    }
}

void MpiCommunicator::finalize_and_exit(int status) {
    const auto watchdog = start_shutdown(rank_count_, status);
    // MPI_Finalize requires all sends to be complete. The watchdog bounds this loop.
    for (poll_sends(); !outgoing_.empty(); poll_sends()) std::this_thread::sleep_for(polling_interval);
    MPI_Finalize();
    std::_Exit(status);
}

void MpiCommunicator::abort_job(int status) const {
    const auto watchdog = start_shutdown(rank_count_, status);
    MPI_Abort(MPI_COMM_WORLD, status);
    std::_Exit(status);
}

bool mpi_supports_gpu_memory(Vendor vendor) {
    // Open MPI and MPICH declare these functions in different headers, and only in some releases.
    const auto query_support = [](const char* function_name) {
        auto* const query = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, function_name));
        return query != nullptr && query() == 1;
    };
    if (vendor == Vendor::nvidia) return query_support("MPIX_Query_cuda_support");
    return vendor == Vendor::amd &&
           (query_support("MPIX_Query_rocm_support") || query_support("MPIX_Query_hip_support"));
}

}  // namespace ferry::fleet
