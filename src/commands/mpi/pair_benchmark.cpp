#include "commands/mpi/pair_benchmark.h"

#include <fmt/format.h>

#include <thread>

#include "backends/device_selector.h"
#include "core/mismatch.h"
#include "measure/fault.h"
#include "stats/statistics.h"

namespace ferry::fleet {
namespace {

enum class Operation : std::uint8_t { send, receive };

/// A nonblocking send or receive. If it is destroyed before it completes, MPI may still access `words`.
class MpiRequest : NonCopyable {
public:
    MpiRequest(Operation operation, int rank, int tag, std::span<std::uint32_t> words = {})
        : operation_(operation) {
        const auto count = static_cast<int>(words.size());
        if (operation == Operation::send)
            check_mpi(MPI_Isend(words.data(), count, MPI_UINT32_T, rank, tag, MPI_COMM_WORLD, &request_),
                      "MPI_Isend");
        else
            check_mpi(MPI_Irecv(words.data(), count, MPI_UINT32_T, rank, tag, MPI_COMM_WORLD, &request_),
                      "MPI_Irecv");
    }
    ~MpiRequest() {
        if (request_ == MPI_REQUEST_NULL) return;
        // A late message would otherwise overwrite the data of a later sample.
        if (operation_ == Operation::receive) MPI_Cancel(&request_);
        MPI_Request_free(&request_);
    }

    void wait_for(SessionState& session, Seconds timeout) {
        // Reading the clock would lengthen a short wait.
        constexpr int polls_before_yield = 1000;
        for (int i = 0; i < polls_before_yield; ++i) {
            if (is_complete()) return;
        }
        // Ranks may share a CPU. A yield can then take milliseconds, so the clock is read after each one.
        const auto yield_until = [this](Clock::time_point deadline) {
            while (!is_complete()) {
                if (Clock::now() > deadline) return false;
                std::this_thread::yield();
            }
            return true;
        };
        wait_for_completion(session, yield_until, timeout, "the transfer between the hosts");
    }

private:
    bool is_complete() {
        int flag = 0;
        check_mpi(MPI_Test(&request_, &flag, MPI_STATUS_IGNORE), "MPI_Test");
        return flag != 0;
    }

    Operation operation_;
    MPI_Request request_ = MPI_REQUEST_NULL;
};

}  // namespace

PairBenchmark::PairBenchmark(MpiCommunicator& communicator, Machine machine, bool uses_gpu, Bytes size,
                             Fault fault)
    : communicator_(&communicator),
      machine_(std::move(machine)),
      owner_(&select_device(machine_, {uses_gpu ? DeviceKind::gpu : DeviceKind::node})),
      kind_(uses_gpu ? MemoryKind::device : MemoryKind::pageable),
      range_{{}, size},
      fault_(fault) {
    allocate_buffers();
}

void PairBenchmark::allocate_buffers() {
    if (const Bytes free_size = owner_->get_free_memory(); free_size < range_.size * 2)
        throw Error(
            ErrorCode::unavailable,
            fmt::format("{} has {} free, but the pairs need two buffers of {}",
                        get_display_name(owner_->get_info()), to_string(free_size), to_string(range_.size)));
    source_ = owner_->allocate_buffer(kind_, range_.size);
    destination_ = owner_->allocate_buffer(kind_, range_.size);
}

Pattern PairBenchmark::get_pattern(int sender) const {
    return {.seed = hash_word(static_cast<std::uint32_t>(sender)) + sample_index_};
}

int PairBenchmark::get_tag(int phase) const {
    // Each sample has its own tags, so that a late message never matches the next sample. MPI guarantees tags
    // up to 32767.
    constexpr std::uint32_t tag_period = 10'000;
    return static_cast<int>(Tag::first_free) + 3 * static_cast<int>(sample_index_ % tag_period) + phase;
}

CaseStatus PairBenchmark::wait_at_barrier() {
    // Other hosts may first time out in each phase of a sample.
    const auto deadline = get_deadline(4 * schedule_.sample_timeout + grace_period);
    bool should_stop = Clock::now() > deadline_;
    const auto send_vote = [&](int rank, Tag tag) {
        communicator_->send_message(rank, tag, should_stop ? "stop" : "");
    };
    const auto receive_vote = [&](Tag tag) {
        const auto message = communicator_->receive_message(tag, deadline, PollingMode::spin);
        should_stop |= message && !message->payload.empty();
        return message.has_value();
    };
    bool have_all_arrived = std::ranges::all_of(
        schedule_.children, [&](int /*child*/) { return receive_vote(Tag::barrier_arrival); });
    if (have_all_arrived && schedule_.parent) {
        send_vote(*schedule_.parent, Tag::barrier_arrival);
        have_all_arrived = receive_vote(Tag::barrier_release);
    }
    if (machine_.session->is_stop_requested())
        return {Status::skipped, "interrupted", SkipCause::interrupted};
    if (!have_all_arrived)
        return {Status::skipped, "a host did not reach the barrier", SkipCause::dependency};
    for (const int child : schedule_.children) send_vote(child, Tag::barrier_release);
    communicator_->poll_sends();
    return should_stop ? CaseStatus{Status::skipped, "--deadline had passed", SkipCause::timeout}
                       : CaseStatus{};
}

void PairBenchmark::prepare_buffers(const Step& step) {
    if (!source_ || !destination_) allocate_buffers();
    const Pattern pattern = get_pattern(communicator_->get_rank());
    if (step.to) source_->fill_range(range_, pattern);
    if (step.to && fault_ == Fault::flip) flip_middle_bit({source_.get(), range_}, pattern);
    if (step.from) destination_->fill_range(range_, get_pattern(*step.from).make_poison());
}

Seconds PairBenchmark::time_transfer(Step& step) {
    using enum Operation;
    // If the wait throws, `partner` stays empty.
    const auto wait_for_request = [&](std::optional<int>& partner, auto&& request) {
        const std::optional<int> rank = std::exchange(partner, std::nullopt);
        request.wait_for(*machine_.session, schedule_.sample_timeout);
        partner = rank;
    };
    const int to = step.to.value_or(MPI_PROC_NULL);
    const int from = step.from.value_or(MPI_PROC_NULL);
    const std::uint64_t word_count = words_in(range_.size);
    MpiRequest incoming(receive, from, get_tag(0), {destination_->get_words(), word_count});
    MpiRequest ready_signal(send, to, get_tag(1));
    wait_for_request(step.from, MpiRequest(receive, from, get_tag(1)));
    // The receiver's clock runs from its start signal until the last byte, so no skew can shorten the time.
    const auto start = Clock::now();
    MpiRequest start_signal(send, from, get_tag(2));
    wait_for_request(step.to, MpiRequest(receive, to, get_tag(2)));
    MpiRequest outgoing(send, fault_ == Fault::stall ? MPI_PROC_NULL : to, get_tag(0),
                        {source_->get_words(), fault_ == Fault::drop ? word_count - 1 : word_count});
    wait_for_request(step.from, incoming);
    const Seconds time = Clock::now() - start;
    wait_for_request(step.to, outgoing);
    wait_for_request(step.to, ready_signal);
    wait_for_request(step.from, start_signal);
    if (!step.from) return time;
    const VerifyResult verification = destination_->verify_range(range_, get_pattern(from));
    if (verification.first_mismatch)
        throw Error(ErrorCode::corrupt, "the received data has " + describe_mismatch(verification));
    return time;
}

Seconds PairBenchmark::time_round_trips(const Step& step) {
    constexpr std::uint32_t trip_count = 100;
    const int partner = step.from.value_or(step.to.value_or(MPI_PROC_NULL));
    const auto transfer_words = [&](Operation operation, std::uint32_t& word, std::size_t count = 1) {
        MpiRequest(operation, partner, get_tag(0), {&word, count})
            .wait_for(*machine_.session, schedule_.sample_timeout);
    };
    auto& [sent, received] = ping_words_;
    std::vector<double> times;
    VerifyResult verification;
    for (std::uint32_t trip = 0; trip < trip_count; ++trip) {
        sent = get_pattern_word(get_pattern(0), trip);
        received = ~sent;
        const auto start = Clock::now();
        if (step.from) transfer_words(Operation::send, sent);
        transfer_words(Operation::receive, received);
        if (!step.from) {
            if (fault_ == Fault::stall) return {};
            if (fault_ == Fault::flip) received ^= 1U;
            transfer_words(Operation::send, received, fault_ == Fault::drop ? 0 : 1);
        }
        times.push_back(Seconds{Clock::now() - start}.count() / 2);
        if (step.from && received != sent && verification.bad_word_count++ == 0)
            verification.first_mismatch = {word_size * trip, sent, received};
    }
    if (verification.first_mismatch)
        throw Error(ErrorCode::corrupt, "the echoed data has " + describe_mismatch(verification));
    return Seconds{compute_statistics(std::move(times)).median};
}

CaseStatus PairBenchmark::run_action(Step& step, const std::function<void()>& action) {
    const Step previous = step;
    if (!step.to && !step.from) return {};
    // A timeout may be the partner's fault, so the runner must not skip later actions.
    CaseStatus status = CaseRunner(machine_, {}).run_case({}, action);
    // After corrupt data the partner continues, and would time out without this host.
    if (status.is_ok() || status.status == Status::corrupt) return status;
    if (!pair_cases.at(step.case_index).is_latency()) {
        // MPI may still access the buffers.
        leak_object(std::move(source_));
        leak_object(std::move(destination_));
    }
    // A bisection of an odd host count is a ring. The direction that has not failed continues there, or the
    // timeout would spread to one more host with each sample.
    if (step == previous || previous.to == previous.from) step.to = step.from = std::nullopt;
    return step.from ? CaseStatus{} : status;
}

CaseStatus PairBenchmark::run_step(Step step, PairResult& result) {
    const bool is_latency = result.get_case().is_latency();
    const auto record_status = [&](const CaseStatus& status) {
        if (result.is_ok()) static_cast<CaseStatus&>(result) = status;
    };
    CaseStatus barrier_status;
    std::vector<double> times;
    // Sample 0 is a warm-up, which connects the hosts and registers the memory. Failed samples are counted
    // too, since all hosts must enter the same number of barriers.
    for (int sample = 0; sample <= schedule_.sample_count; ++sample) {
        ++sample_index_;
        if (!is_latency) record_status(run_action(step, [&] { prepare_buffers(step); }));
        barrier_status = wait_at_barrier();
        if (!barrier_status.is_ok()) break;
        record_status(run_action(step, [&] {
            const Seconds time = is_latency ? time_round_trips(step) : time_transfer(step);
            if (sample > 0) times.push_back(time.count());
        }));
    }
    record_status(barrier_status);
    if (times.empty())
        record_status({Status::skipped, "every sample was lost to a failed send of the receiving host",
                       SkipCause::dependency});
    if (!result.is_ok()) return barrier_status;
    const SampleStatistics time = compute_statistics(std::move(times));
    result.value = is_latency ? time.median : (range_.size / Seconds{time.median}).bytes_per_second;
    result.relative_mad = time.relative_mad;
    result.sample_count = time.count;
    return barrier_status;
}

std::vector<PairResult> PairBenchmark::run_schedule(const PairSchedule& schedule) {
    schedule_ = schedule;
    deadline_ = get_deadline(schedule.total_timeout);
    std::vector<PairResult> results;
    CaseStatus barrier_status;
    for (const Step& step : schedule.steps) {
        PairResult& result = results.emplace_back(PairResult{barrier_status, step.case_index, step.round});
        if (barrier_status.is_ok()) barrier_status = run_step(step, result);
    }
    return results;
}

}  // namespace ferry::fleet
