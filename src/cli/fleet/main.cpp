#include <fmt/format.h>

#include <cstdlib>

#include "cli/command.h"
#include "cli/environment.h"
#include "cli/errors.h"
#include "cli/fleet/coordinator.h"
#include "cli/signals.h"
#include "commands/discovery_scope.h"
#include "core/strings.h"
#include "platform/file_identity.h"
#include "platform/files.h"
#include "platform/resource_limits.h"
#include "platform/standard_streams.h"

namespace ferry::cli {
namespace {

constexpr const char* program = "ferry-fleet";

/// Old results in `directory` would be replaced, or merged with the new ones.
void create_empty_directory(const Path& directory) {
    std::error_code error;
    std::filesystem::create_directories(directory, error);
    if (error || !std::filesystem::is_empty(directory, error))
        throw Error(ErrorCode::bad_input,
                    fmt::format("--keep: {}: {}", format_path(directory),
                                error ? error.message() : "the directory is not empty"),
                    "name a new or empty directory");
}

/// If the launcher and the MPI library share no process management interface, each task silently becomes rank
/// 0 of 1, and would overwrite the report of the others.
std::optional<Error> find_launch_error(int rank_count) {
    if (rank_count > 1) return std::nullopt;
    for (const char* variable : {"SLURM_STEP_NUM_TASKS", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"}) {
        const auto task_count = to_integer(get_environment_variable(variable).value_or("")).value_or(0);
        if (task_count > 1)
            return Error(ErrorCode::bad_input,
                         fmt::format("{} is {}, but MPI has 1 rank", variable, task_count),
                         "pass --mpi=pmix or --mpi=pmi2 to srun, or use the mpirun of the MPI library that "
                         "ferry-fleet was built with");
    }
    return std::nullopt;
}

bool is_first_task() {
    return std::ranges::all_of(
        std::array{"SLURM_PROCID", "PMI_RANK", "OMPI_COMM_WORLD_RANK"},
        [](const char* variable) { return get_environment_variable(variable).value_or("0") == "0"; });
}

/// Saves `report` to the JSON files, HTML files and host lists that the final report will replace.
void save_checkpoint(const FleetCommandLine& command_line, const Report& report) {
    const auto is_replaceable = [](const std::string& file) {
        return !file.empty() && !get_file_id(file).is_stream && !find_named_descriptor(file);
    };
    if (const std::string& file = command_line.fleet.host_lists.bad_hosts_file; is_replaceable(file))
        save_host_lists({.bad_hosts_file = file}, report);
    for (const auto& [file, format] : list_destinations(command_line.common.output)) {
        if (!is_replaceable(file)) continue;
        if (format == Format::json) write_file_atomically(file, render_json(report));
        if (format == Format::html) write_file_atomically(file, render_html({&report, 1}));
    }
}

/// Returns the exit status. Throws if there is no report.
int run_coordinator(Coordinator& coordinator, FleetCommandLine& command_line, Arguments arguments,
                    const std::optional<Error>& launch_error) {
    const FleetOptions& options = command_line.fleet;
    const CommonOptions& common = command_line.common;
    reject_file_conflicts(common.output.files, command_line.list_files());
    clear_host_lists(options.host_lists);
    if (launch_error) throw Error(*launch_error);
    reject_if(options.pair_cases.empty() && !options.last_pair_option.empty(),
              options.last_pair_option + " needs --pairs or --case");
    const Output output(common.output, command_line.list_files());
    if (command_line.has_plan) load_plan(command_line.plan);
    if (!options.output_directory.empty()) create_empty_directory(options.output_directory);
    print_variable_notices(common, get_transfer_scope(common.machine.device));

    const auto make_report = [&] {
        Report report = coordinator.make_report();
        record_arguments(report, arguments);
        return report;
    };
    // A report with bad hosts is still complete, since finding them is its purpose.
    const auto is_complete = [](const Report& report) {
        return !report.interrupted && report.has(Status::ok);
    };
    coordinator.measure_hosts();
    Report report = make_report();
    bool has_checkpoint = false;
    if (!options.pair_cases.empty() && !common.context.dry_run && !report.interrupted) {
        // The pairs run in the ranks themselves, so a crash in MPI ends the whole job.
        has_checkpoint = is_complete(report);
        try {
            if (has_checkpoint) save_checkpoint(command_line, report);
        } catch (const Error& error) {
            print_error(program, error);
        }
        coordinator.measure_pairs();
        report = make_report();
    }
    try {
        save_host_lists(options.host_lists, report);
    } catch (const Error& error) {
        report.findings.push_back({"list-not-saved", Severity::fail, "fleet", error.what(), error.remedy()});
    }
    return output.write_reports(program, {&report, 1}, has_checkpoint || is_complete(report));
}

[[noreturn]] void serve_requests(fleet::MpiCommunicator& communicator, RankAgent& agent,
                                 const FleetCommandLine& command_line) {
    // An idle rank waits through all phases: start, measurement, repeat and pairs.
    const Seconds timeout =
        4 * command_line.fleet.deadline + 12 * get_setup_timeout(command_line.common.context.timeout);
    while (const auto message = communicator.receive_message(fleet::Tag::request, get_deadline(timeout))) {
        const auto request = parse_message<RankRequest>(message->payload);
        if (request.phase == fleet::Tag::request) communicator.finalize_and_exit(exit_success);
        agent.handle_request(communicator, request);
    }
    // After a signal rank 0 is still saving its results, and a failing rank would make the launcher end it.
    if (get_session_state()->is_stop_requested()) communicator.finalize_and_exit(exit_success);
    communicator.abort_job(print_error(program, make_timeout_error("the wait for rank 0", timeout)));
}

fleet::MpiCommunicator start_mpi(Seconds timeout) {
    // MPI's initialization waits for all ranks, and cannot be canceled.
    const std::stop_callback exit_on_signal(get_stop_token(), [] { std::_Exit(exit_interrupted); });
    return {*get_session_state(), get_setup_timeout(timeout)};
}

int run_fleet(Arguments arguments) {
    protect_standard_streams();
    // A launcher gives its ranks a terminal, wherever their output then goes.
    setenv("NO_COLOR", "1", 1);  // NOLINT(concurrency-mt-unsafe): there is one thread
    FleetCommandLine command_line;
    std::optional<Error> usage_error;
    try {
        auto parsed = parse_fleet_command_line(arguments);
        if (!parsed) return exit_success;
        command_line = std::move(*parsed);
    } catch (const Error& error) {
        // Only rank 0 reports it.
        usage_error = error;
    }
    // The workers are forked first, so that they inherit no signal handler.
    RankAgent agent(command_line, arguments, usage_error);
    start_signal_thread();
    fleet::MpiCommunicator communicator = start_mpi(command_line.fleet.deadline);
    const std::optional<Error> launch_error = find_launch_error(communicator.get_rank_count());
    if (launch_error && !is_first_task()) communicator.finalize_and_exit(exit_bad_input);
    agent.send_rank_info(communicator);
    if (communicator.get_rank() != root_rank) serve_requests(communicator, agent, command_line);

    Coordinator coordinator(communicator, agent, command_line);
    try {
        coordinator.shut_down(usage_error
                                  ? report_failed_fleet_run(arguments, *usage_error)
                                  : run_coordinator(coordinator, command_line, arguments, launch_error));
    } catch (const std::exception& exception) {
        coordinator.shut_down(report_failed_fleet_run(arguments, convert_to_error(exception)));
    }
}

}  // namespace
}  // namespace ferry::cli

int main(int argc, char** argv) try {
    return ferry::cli::run_fleet(std::vector<std::string>(argv + std::min(argc, 1), argv + argc));
} catch (const std::exception& exception) {
    return ferry::cli::print_error(ferry::cli::program, ferry::convert_to_error(exception));
}
