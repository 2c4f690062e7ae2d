#include "commands/presets/sweep.h"

#include <fmt/format.h>

#include <fstream>

#include "cli/transferbench/commands.h"
#include "cli/transferbench/layouts.h"
#include "plan/format.h"
#include "platform/files.h"

namespace ferry::cli::transferbench {
namespace {

/// Returns `requested_path`, unless that is an existing file other than the log of an earlier sweep.
Path choose_log_path(const Path& requested_path) {
    if (std::error_code ignored_error; !std::filesystem::is_regular_file(requested_path, ignored_error) ||
                                       read_file_prefix(requested_path, 1_KiB).starts_with("# Test 1\n"))
        return requested_path;
    Path path = find_unused_path(requested_path, "new");
    print_warning(format_path(requested_path) + " is not a sweep log, so the log is " + format_path(path));
    return path;
}

SweepOptions make_sweep_options(const EnvironmentVariables& variables) {
    const int max_count = variables.get_integer("SWEEP_MAX");
    const int max_hop_count = variables.get_integer("SWEEP_XGMI_MAX");
    return {.sources = variables.parse_variable("SWEEP_SRC", presets::parse_memory_kinds),
            .engines = variables.parse_variable("SWEEP_EXE", presets::parse_engine_kinds),
            .destinations = variables.parse_variable("SWEEP_DST", presets::parse_memory_kinds),
            .min_transfer_count = variables.get_integer("SWEEP_MIN"),
            .max_transfer_count = max_count > 0 ? max_count : static_cast<int>(max_transfers_per_test),
            .min_hop_count = variables.get_integer("SWEEP_XGMI_MIN"),
            .max_hop_count = max_hop_count < 0 ? std::nullopt : std::optional(max_hop_count),
            .has_random_sizes = variables.is_enabled("SWEEP_RAND_BYTES"),
            .seed = static_cast<std::uint32_t>(variables.get_integer("SWEEP_SEED"))};
}

void run_ordered_sweep(presets::SweepOrder order, TransferBenchRunner& runner, ArgumentList& arguments) {
    EnvironmentVariables& variables = runner.get_variables();
    variables.set_default("NUM_GPU_SE", 4);
    const Bytes size = arguments.get_size();
    const TransferOptions options{.gpu_worker_count = arguments.take_integer(
                                      "CU count", 1, max_workers, variables.get_integer("NUM_GPU_SE")),
                                  .cpu_worker_count = arguments.take_integer(
                                      "thread count", 1, max_workers, variables.get_integer("NUM_CPU_SE"))};
    presets::SweepGenerator sweep(runner.get_machine(), options, make_sweep_options(variables), order);
    runner.print_header(variables.format_section(
        "Sweep", {"SWEEP_DST", "SWEEP_EXE", "SWEEP_MAX", "SWEEP_MIN", "SWEEP_RAND_BYTES", "SWEEP_SEED",
                  "SWEEP_SRC", "SWEEP_TEST_LIMIT", "SWEEP_TIME_LIMIT", "SWEEP_XGMI_MAX", "SWEEP_XGMI_MIN"}));
    std::optional<Test> test = sweep.generate_test(size);
    if (!test) {
        runner.mark_failed();
        return print("No valid test configurations exist\n");
    }
    const Path log_path = choose_log_path(variables.get_string("SWEEP_FILE"));
    check_writable(log_path);
    std::ofstream log;
    if (variables.is_csv()) print(fmt::format("\n{}", csv_header));
    const Seconds time_limit{variables.get_integer("SWEEP_TIME_LIMIT")};
    Stopwatch stopwatch(*runner.get_machine().session);
    for (int test_number = 1; test; ++test_number, test = sweep.generate_test(size)) {
        runner.run_tests({&*test, 1}, [&](const Test& next_test) {
            // Logging first identifies a test that crashes the machine.
            if (!log.is_open()) log.open(log_path);
            if (log << fmt::format("# Test {}\n{}\n", test_number, to_string(next_test)) << std::flush)
                return test_number;
            throw Error(ErrorCode::bad_input, "cannot write " + format_path(log_path),
                        "set SWEEP_FILE to a writable path");
        });
        if (runner.is_stopped()) return;
        if (test_number == variables.get_integer("SWEEP_TEST_LIMIT")) return print("Test limit reached\n");
        if (time_limit > Seconds{} && stopwatch.read_elapsed() > time_limit)
            return print("Time limit exceeded\n");
    }
    print("Sweep complete\n");
}

}  // namespace

void run_sweep(TransferBenchRunner& runner, ArgumentList& arguments) {
    run_ordered_sweep(presets::SweepOrder::smallest_first, runner, arguments);
}
void run_rsweep(TransferBenchRunner& runner, ArgumentList& arguments) {
    run_ordered_sweep(presets::SweepOrder::random, runner, arguments);
}

}  // namespace ferry::cli::transferbench
