#pragma once

#include <functional>
#include <set>
#include <span>
#include <string>

#include "cli/transferbench/environment_variables.h"
#include "commands/matrix.h"

namespace ferry::cli::transferbench {

inline constexpr int exit_bad_or_corrupt = 1;
inline constexpr int exit_device_failed = 255;

/// Both print to standard output, where parsers of TransferBench's output expect these lines.
void print_warning(std::string_view message);
void print_error(std::string_view message);

/// Runs tests on the machine that the variables configure, with TransferBench's output and exit statuses.
class TransferBenchRunner {
public:
    /// Throws Error. If `uses_all_nodes` is set, NUM_CPU_DEVICES does not limit the NUMA nodes.
    TransferBenchRunner(EnvironmentVariables variables, int transfers_per_gpu, bool uses_all_nodes);

    [[nodiscard]] EnvironmentVariables& get_variables() { return variables_; }
    [[nodiscard]] const Machine& get_machine() const { return machine_; }

    /// Prints the version, the common settings, `section` and the warnings.
    void print_header(const std::string& section = {});
    /// Prints the warnings that apply to all following results.
    void print_run_warnings() const;

    /// Runs `tests`. If `start_test` is set, it is called before each test and returns its number, and the
    /// test's rows are printed. Otherwise only failures are printed.
    void run_tests(std::span<const Test> tests, const std::function<int(const Test&)>& start_test,
                   const Runner::ResultCallback& on_result = {});
    /// Runs the tests of `matrix` and prints only failures. Returns false if the matrix must not be printed.
    bool measure_matrix(Matrix& matrix, Bytes size);
    /// Throws Error now if `tests`, which run later, do not fit in memory.
    void reserve_memory(std::span<const Test> tests) { test_runner_.register_tests(tests); }

    [[nodiscard]] bool is_stopped() const { return is_stopped_ || test_runner_.should_stop(); }
    void mark_failed() { exit_status_ = std::max(exit_status_, exit_bad_or_corrupt); }
    [[nodiscard]] int get_exit_status() const;

private:
    /// Initializes `machine_` and `warnings_`.
    Runner make_test_runner(int transfers_per_gpu, bool uses_all_nodes);
    void warn_about_sub_indices(const Test& test);
    void warn_once(const std::string& message);
    void report_failure(const TestResult& test);

    EnvironmentVariables variables_;
    Machine machine_;
    std::vector<std::string> warnings_;
    bool prints_rows_ = false;
    ProgressCallback progress_bar_;  // resetting it erases the bar
    Runner test_runner_;
    std::set<std::string> printed_warnings_;
    bool is_stopped_ = false;
    int exit_status_ = 0;
};

}  // namespace ferry::cli::transferbench
