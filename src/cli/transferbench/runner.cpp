#include "cli/transferbench/runner.h"

#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <map>
#include <utility>

#include "cli/environment.h"
#include "cli/errors.h"
#include "cli/progress.h"
#include "cli/signals.h"
#include "cli/transferbench/layouts.h"
#include "cli/transferbench/translate.h"
#include "plan/format.h"
#include "plan/oversubscription.h"
#include "platform/files.h"

namespace ferry::cli::transferbench {
namespace {

/// Also returns at the end of standard input.
void pause_for_enter(SessionState& session, const TestResult& test, SamplingPhase phase) {
    print((phase == SamplingPhase::before_samples ? format_address_lines(test) : "Transfers complete. ") +
          "Hit <Enter> to continue: ");
    const auto poll_for_enter = [&](Clock::time_point /*deadline*/) {
        pollfd input{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
        char character = 0;
        while (::poll(&input, 1, 20) > 0) {
            if (read(STDIN_FILENO, &character, 1) <= 0 || character == '\n' || session.is_stop_requested())
                return true;
        }
        return false;
    };
    wait_for_completion(session, poll_for_enter, std::chrono::hours(24), "the wait for Enter");
    print("\n");
}

}  // namespace

void print_warning(std::string_view message) { print(fmt::format("[WARN] {}\n", message)); }
void print_error(std::string_view message) {
    print(fmt::format("[ERROR] {}\n", replace_option_names(message)));
}

TransferBenchRunner::TransferBenchRunner(EnvironmentVariables variables, int transfers_per_gpu,
                                         bool uses_all_nodes)
    : variables_(std::move(variables)), test_runner_(make_test_runner(transfers_per_gpu, uses_all_nodes)) {
    if (!variables_.is_enabled("USE_INTERACTIVE")) return;
    test_runner_.set_phase_callback([this](const TestResult& test, SamplingPhase phase) {
        if (prints_rows_) pause_for_enter(*machine_.session, test, phase);
    });
}

Runner TransferBenchRunner::make_test_runner(int transfers_per_gpu, bool uses_all_nodes) {
    MachineOptions machine_options;
    RunContext context{get_stop_token(), [this](const auto&... progress) {
                           if (progress_bar_) progress_bar_(progress...);
                       }};
    read_environment(machine_options, context);
    MeasurementOptions options = make_measurement_options(variables_);
    set_gpu_queue_count(machine_options, transfers_per_gpu);
    start_signal_thread();
    machine_ = open_renumbered_machine(variables_, machine_options);
    warnings_ = apply_machine_variables(variables_, machine_, options);
    if (!uses_all_nodes)
        machine_.truncate_devices(DeviceKind::node, variables_.get_integer("NUM_CPU_DEVICES"));
    return {machine_, std::move(options), std::move(context)};
}

void TransferBenchRunner::print_header(const std::string& section) {
    print(variables_.format_header() + section);
    print_run_warnings();
}

void TransferBenchRunner::print_run_warnings() const {
    for (const std::string& warning : list_warnings(machine_, test_runner_.get_context().fault))
        print_warning(warning);
    if (test_runner_.get_options().verify == VerifyMode::off)
        print_warning("ALWAYS_VALIDATE=-1: the data is not verified");
    for (const std::string& warning : warnings_) print_warning(warning);
}

void TransferBenchRunner::warn_once(const std::string& message) {
    if (printed_warnings_.insert(message).second) print_warning(message);
}

void TransferBenchRunner::warn_about_sub_indices(const Test& test) {
    const bool is_amd = has_amd_gpus(machine_);
    std::map<int, int> unindexed_dma_counts;  // by GPU
    std::set<int> gpus_with_indexed_dma;
    for (const Transfer& transfer : test.transfers) {
        const EngineId& engine = transfer.engine;
        const bool is_dma = engine.kind == EngineKind::dma;
        if (is_dma && !engine.queue) ++unindexed_dma_counts[engine.index];
        if (!engine.queue) continue;
        if (is_dma) gpus_with_indexed_dma.insert(engine.index);
        if (is_dma && !is_amd)
            warn_once("on this GPU a DMA sub-index selects a queue; the driver selects the engine");
        const bool has_chiplets = machine_.resolve_device(engine).get_info().chiplet_count > 1;
        if (!is_dma && !(has_chiplets && variables_.is_enabled("USE_XCC_FILTER")))
            warn_once("the sub-index of " + to_string(engine) +
                      " has no effect: it needs USE_XCC_FILTER=1 and a GPU with several XCCs");
    }
    for (const auto& [gpu, count] : unindexed_dma_counts) {
        const std::string name = get_label(DeviceKind::gpu, gpu);
        if (gpus_with_indexed_dma.contains(gpu))
            warn_once(name + " has DMA transfers with and without a sub-index, which may share an engine");
        if (is_amd && count > variables_.find_integer("GPU_MAX_HW_QUEUES").value_or(count))
            warn_once(name + " has more DMA transfers than GPU_MAX_HW_QUEUES, so some will be serialized");
    }
}

void TransferBenchRunner::report_failure(const TestResult& test) {
    const TransferResult& worst = find_worst_transfer(test.transfers);
    if (progress_bar_) progress_bar_ = make_progress_bar();
    // A matrix is expected to have N/A for memory that CPU threads cannot access.
    for (const TransferResult& result : test.transfers) {
        if (prints_rows_ || result.transfer.engine.kind != EngineKind::cpu) continue;
        if (const SupportResult support = machine_.check_support(result.transfer); !support) {
            if (printed_warnings_.insert("N/A").second) fmt::print(stderr, "N/A: {}\n", support.error());
            return;
        }
    }
    for (std::size_t index = 0; index < test.transfers.size(); ++index) {
        if (const TransferResult& result = test.transfers[index]; result.status == worst.status)
            print_error(fmt::format("Transfer {:02} ({}): {}: {}", index, format_route(result.transfer),
                                    to_string(result.status), result.reason));
    }
    const bool has_device_failed = worst.status == Status::error || worst.status == Status::timeout;
    exit_status_ = std::max(exit_status_, has_device_failed ? exit_device_failed : exit_bad_or_corrupt);
    is_stopped_ |= has_device_failed || !variables_.is_enabled("CONTINUE_ON_ERROR");
}

void TransferBenchRunner::run_tests(std::span<const Test> tests,
                                    const std::function<int(const Test&)>& start_test,
                                    const Runner::ResultCallback& on_result) {
    prints_rows_ = start_test != nullptr;
    if (!prints_rows_) progress_bar_ = make_progress_bar();
    test_runner_.register_tests(tests);
    test_runner_.set_planned_test_count(tests.size());
    OversubscriptionChecker checker;
    for (std::size_t test_number = test_runner_.get_test_count(); const Test& test : tests) {
        checker.add_test(test, ++test_number, machine_);
        warn_about_sub_indices(test);
    }
    for (const Finding& finding : checker.get_findings())
        print_warning(fmt::format("{}: {}; they will be serialized", finding.device, finding.evidence));

    for (Test test : tests) {
        if (is_stopped()) break;
        assign_chiplets(variables_, machine_, test);
        const int test_number = prints_rows_ ? start_test(test) : 0;
        if (prints_rows_ && !variables_.is_csv()) print(fmt::format("Test {}:\n", test_number));
        if (variables_.is_enabled("DEBUG"))
            print(format_range_lines(test, test_runner_.get_options().engine.slice_unit,
                                     variables_.find_integer("GFX_SINGLE_TEAM") == 0));
        test_runner_.run_tests({&test, 1}, [&](const TestResult& result) {
            if (!find_worst_transfer(result.transfers).is_ok())
                report_failure(result);
            else if (prints_rows_)
                print(format_test_rows(result, test_number, variables_));
            if (on_result) on_result(result);
        });
    }
    progress_bar_ = nullptr;
}

bool TransferBenchRunner::measure_matrix(Matrix& matrix, Bytes size) {
    if (is_stopped()) return false;
    matrix.prepare_tests(machine_, size);
    matrix.run_tests([this](auto tests, const auto& on_result) { run_tests(tests, {}, on_result); });
    return !is_stopped_;
}

int TransferBenchRunner::get_exit_status() const {
    return exit_status_ == 0 && test_runner_.is_interrupted() ? exit_interrupted : exit_status_;
}

}  // namespace ferry::cli::transferbench
