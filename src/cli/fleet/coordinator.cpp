#include "cli/fleet/coordinator.h"

#include <fmt/format.h>

#include <random>

#include "analysis/fleet/fleet_report.h"
#include "cli/signals.h"
#include "core/containers.h"
#include "core/strings.h"
#include "platform/files.h"
#include "report/render.h"

namespace ferry::cli {
namespace {

using fleet::Tag;

bool is_interrupted() { return get_session_state()->is_stop_requested(); }

/// Returns the schedule of `ranks[index]`. The ranks form a binary tree for the barrier.
fleet::PairSchedule make_pair_schedule(std::size_t index, const std::vector<int>& ranks,
                                       const std::vector<std::size_t>& case_indices,
                                       const FleetCommandLine& command_line) {
    constexpr int default_sample_count = 5;
    fleet::PairSchedule schedule{
        .steps = fleet::make_steps(static_cast<int>(index), static_cast<int>(ranks.size()), case_indices,
                                   command_line.fleet.max_round_count),
        .sample_count = command_line.common.measurement.sampling.sample_count.value_or(default_sample_count),
        .sample_timeout = command_line.common.context.timeout,
        .total_timeout = command_line.fleet.deadline};
    const auto get_rank = [&](int host) { return ranks.at(static_cast<std::size_t>(host)); };
    for (fleet::Step& step : schedule.steps) {
        step.to = step.to.transform(get_rank);
        step.from = step.from.transform(get_rank);
    }
    if (index > 0) schedule.parent = ranks[(index - 1) / 2];
    for (const std::size_t child : {2 * index + 1, 2 * index + 2}) {
        if (child < ranks.size()) schedule.children.push_back(ranks[child]);
    }
    return schedule;
}

/// Returns an empty string if the case can run.
std::string get_waiver_reason(std::size_t case_index, std::size_t host_count, bool uses_gpu_memory) {
    const fleet::PairCase& pair_case = fleet::pair_cases[case_index];
    if (pair_case.pattern == fleet::TrafficPattern::kernel)
        return "MPI gives a kernel no access to another host's memory";
    if (host_count < 2) return fmt::format("the case needs 2 hosts, but {} can take part", host_count);
    return pair_case.needs_gpu && !uses_gpu_memory ? "the case needs GPU memory and a GPU-aware MPI" : "";
}

RankResponse parse_response(const std::string& payload) try {
    return parse_message<RankResponse>(payload);
} catch (const Error& error) {
    return {make_case_status(error)};
}

}  // namespace

Coordinator::Coordinator(fleet::MpiCommunicator& communicator, RankAgent& agent,
                         const FleetCommandLine& command_line)
    : communicator_(&communicator),
      agent_(&agent),
      command_line_(&command_line),
      run_id_(fmt::format("{:08x}", std::random_device{}())) {}

void Coordinator::collect_rank_info() {
    std::map<int, fleet::RankInfo> ranks;
    const auto deadline = get_deadline(command_line_->fleet.deadline);
    while (std::cmp_less(ranks.size(), communicator_->get_rank_count())) {
        const auto message = communicator_->receive_message(Tag::rank_info, deadline);
        if (!message) break;
        ranks.emplace(message->sender, parse_message<fleet::RankInfo>(message->payload));
    }
    for (int rank = 0; rank < communicator_->get_rank_count(); ++rank) {
        if (ranks.contains(rank)) continue;
        should_abort_ = !is_interrupted();
        // The parentheses keep this placeholder out of host lists.
        fleet_.add_failure(fmt::format("(rank {})", rank),
                           {is_interrupted() ? Status::skipped : Status::timeout,
                            "the rank did not report its host name before --deadline"});
    }
    assignment_ = fleet::assign_ranks(ranks);
    for (const auto& [rank, host] : assignment_.measuring_ranks) lowest_ranks_.try_emplace(host, rank);
}

void Coordinator::measure_ranks(const std::set<int>& ranks, Tag phase) {
    // The ranks of a host measure in descending order, so that rank 0 merges only after its host is idle.
    RequestsByRank requests;
    std::map<std::string, int> previous_ranks;
    const PlanArguments& plan = command_line_->plan;
    const Seconds timeout = command_line_->fleet.deadline;
    for (const int rank : ranks) {
        const std::string& host = assignment_.measuring_ranks.at(rank);
        RankRequest& request = requests[rank] = {phase, host, run_id_, rank, timeout};
        request.plan = plan.text.value_or("");
        if (plan.text) request.plan_source = plan.file.value_or("-e");
        if (previous_ranks.contains(host)) {
            request.successor = previous_ranks[host];
            requests[previous_ranks[host]].has_predecessor = true;
        }
        previous_ranks[host] = rank;
    }
    execute_requests(requests, timeout, [&](int rank, const std::string& host, const RankResponse& response) {
        add_result(rank, host, response, phase == Tag::repeated_measurement);
    });
}

void Coordinator::execute_requests(const RequestsByRank& requests, Seconds timeout,
                                   const ResponseHandler& handle_response) {
    if (requests.empty()) return;
    const auto deadline = get_deadline(timeout);
    std::set<int> pending_ranks;
    for (const auto& [rank, request] : requests) {
        pending_ranks.insert(rank);
        if (rank != root_rank) communicator_->send_message(rank, Tag::request, serialize_message(request));
    }
    if (requests.contains(root_rank)) agent_->handle_request(*communicator_, requests.at(root_rank));
    while (!pending_ranks.empty()) {
        // Responses that are already queued are still read after the deadline.
        const auto message = communicator_->receive_message(
            requests.begin()->second.phase, std::max(deadline, Clock::now()) + std::chrono::seconds(2));
        if (!message) break;
        if (pending_ranks.erase(message->sender) > 0)
            handle_response(message->sender, assignment_.measuring_ranks.at(message->sender),
                            parse_response(message->payload));
    }
    // After a signal the ranks exit by themselves, and an abort would race with the launcher's own.
    should_abort_ |= !pending_ranks.empty() && !is_interrupted();
    for (const int rank : pending_ranks) {
        const std::string reason = fmt::format("rank {} did not respond within {}", rank, to_string(timeout));
        handle_response(rank, assignment_.measuring_ranks.at(rank),
                        {is_interrupted() ? CaseStatus{Status::skipped, "interrupted"}
                                          : CaseStatus{Status::timeout, reason}});
    }
}

void Coordinator::save_result(int rank, const std::string& host, const std::string& json, bool is_repeat) {
    std::string name = escape_control_characters(host);
    std::ranges::replace(name, '/', '_');
    if (rank != lowest_ranks_.at(host)) name += fmt::format(".rank{}", rank);
    if (is_repeat) name += ".repeat";
    try {
        write_file_atomically(Path(command_line_->fleet.output_directory) / (name + ".json"), json);
    } catch (const Error& error) {
        if (!save_failure_)
            save_failure_ = {"not-kept", Severity::fail, "fleet", error.what(),
                             "this report still includes every host"};
    }
}

void Coordinator::add_result(int rank, const std::string& host, const RankResponse& response,
                             bool is_repeat) {
    // After an interruption, the first measurement is kept.
    if (is_repeat && response.status == Status::skipped) return;
    if (is_repeat && !response.is_ok()) pair_ranks_.erase(host);
    if (!response.is_ok()) return fleet_.add_failure(host, response);
    if (!command_line_->fleet.output_directory.empty())
        save_result(rank, host, response.report_json, is_repeat);
    try {
        const Report report = read_report_metrics(response.report_json);
        fleet_.add_result(host, report);
        // A rank whose device hangs could hang the pairs. An injected stall must also be tested there.
        const bool has_injected_stall =
            fault_names.find_value(report.settings.get(setting_keys::fault)) == Fault::stall;
        if (report.has(Status::timeout) && !has_injected_stall) {
            if (is_repeat) pair_ranks_.erase(host);
            return;
        }
        int& pair_rank = pair_ranks_.try_emplace(host, rank).first->second;
        pair_rank = std::min(pair_rank, rank);
    } catch (const Error& error) {
        fleet_.add_failure(host, {Status::error, error.message()});
    }
}

std::set<int> Coordinator::find_suspect_ranks() {
    fleet_.consolidate();
    std::set<int> ranks;
    for (const fleet::ResultVerdict& verdict :
         fleet::analyze_fleet(fleet_, command_line_->fleet.merge).verdicts) {
        // A host that also fails its own check is bad whatever a second measurement shows.
        if (const auto rank = verdict.result->rank;
            rank && verdict.cause == fleet::Cause::outlier && !verdict.result->has_failure())
            ranks.insert(static_cast<int>(*rank));
    }
    return ranks;
}

void Coordinator::measure_hosts() {
    collect_rank_info();
    const auto all_ranks = std::views::keys(assignment_.measuring_ranks);
    measure_ranks({all_ranks.begin(), all_ranks.end()}, Tag::measurement);
    if (!is_interrupted()) measure_ranks(find_suspect_ranks(), Tag::repeated_measurement);
}

std::vector<int> Coordinator::set_up_pairs(fleet::PairMeasurements& pairs) {
    RequestsByRank requests;
    for (const auto& [host, rank] : pair_ranks_)
        requests[rank] = {.phase = Tag::pair_setup, .pair_size = pairs.size};
    std::set<int> gpu_ranks;
    std::set<int> host_ranks;
    const auto add_rank = [&](int rank, const std::string& host, const RankResponse& response) {
        if (response.is_ok())
            (response.uses_gpu_memory ? gpu_ranks : host_ranks).insert(rank);
        else if (response.status == Status::timeout)
            fleet_.add_failure(host, {response.status, "between hosts: " + response.reason});
        else
            fleet_.excluded_hosts[host] = response.reason;
    };
    execute_requests(requests, get_setup_timeout(command_line_->common.context.timeout), add_rank);
    // Results for different kinds of memory would not be comparable.
    pairs.uses_gpu_memory = gpu_ranks.size() > host_ranks.size();
    for (const int rank : pairs.uses_gpu_memory ? host_ranks : gpu_ranks)
        fleet_.excluded_hosts[assignment_.measuring_ranks.at(rank)] =
            fmt::format("the other hosts use {} memory", pairs.uses_gpu_memory ? "GPU" : "host");
    return to_vector(pairs.uses_gpu_memory ? gpu_ranks : host_ranks);
}

void Coordinator::measure_pairs() {
    const FleetOptions& options = command_line_->fleet;
    fleet::PairMeasurements& pairs = pairs_.emplace(fleet::PairMeasurements{options.pair_size});
    const std::vector<int> ranks = set_up_pairs(pairs);
    std::vector<std::size_t> case_indices;
    for (const std::size_t index : options.pair_cases) {
        const std::string reason = get_waiver_reason(index, ranks.size(), pairs.uses_gpu_memory);
        if (reason.empty())
            case_indices.push_back(index);
        else
            pairs.results.push_back({{Status::skipped, reason, SkipCause::unsupported}, index});
    }
    RequestsByRank requests;
    for (std::size_t index = 0; index < ranks.size() && !case_indices.empty(); ++index)
        requests[ranks[index]] = {.phase = Tag::pair_measurement,
                                  .schedule = make_pair_schedule(index, ranks, case_indices, *command_line_)};
    std::multimap<std::pair<int, int>, fleet::PairResult> results_by_ranks;
    const auto add_results = [&](int rank, const std::string& host, RankResponse response) {
        if (!response.is_ok())
            return fleet_.add_failure(host, {response.status, "between hosts: " + response.reason});
        for (std::size_t i = 0; fleet::PairResult& result : response.pair_results) {
            // A send that timed out is still pending, so that MPI must not be finalized.
            should_abort_ |= result.status == Status::timeout;
            const std::optional<int> sender = requests.at(rank).schedule.steps.at(i++).from;
            if (!sender) continue;
            result.sender = assignment_.measuring_ranks.at(*sender);
            result.receiver = host;
            results_by_ranks.emplace(std::pair(*sender, rank), std::move(result));
        }
    };
    execute_requests(requests, options.deadline + 8 * command_line_->common.context.timeout, add_results);
    for (auto& [endpoints, result] : results_by_ranks) pairs.results.push_back(std::move(result));
    fleet::attribute_pairs_to_hosts(pairs, fleet_);
}

Report Coordinator::make_report() {
    const FleetOptions& options = command_line_->fleet;
    const bool is_dry_run = command_line_->common.context.dry_run;
    const bool was_interrupted = is_interrupted();
    fleet_.expects_unfinished_results = was_interrupted || is_dry_run;
    fleet_.has_pending_pairs = !options.pair_cases.empty() && (!pairs_ || was_interrupted);
    fleet_.consolidate();
    Report report = fleet::make_fleet_report(fleet_, options.merge);
    report.interrupted = was_interrupted;
    report.settings.set(setting_keys::dry_run, is_dry_run);
    if (pairs_) fleet::add_pairs(*pairs_, options.case_selections, report);
    append_range(report.findings, assignment_.findings);
    if (save_failure_) report.findings.push_back(*save_failure_);
    if (assignment_.idle_rank_count > 0)
        report.summary += "; " + format_count(assignment_.idle_rank_count, "idle rank");
    report.summary += fmt::format("; {} after {}", was_interrupted ? "interrupted" : "done",
                                  to_string(Seconds{Clock::now() - start_time_}));
    return report;
}

void Coordinator::shut_down(int status) {
    if (should_abort_) communicator_->abort_job(status);
    for (int rank = 1; rank < communicator_->get_rank_count(); ++rank)
        communicator_->send_message(rank, Tag::request, serialize_message(RankRequest{}));
    communicator_->finalize_and_exit(status);
}

}  // namespace ferry::cli
