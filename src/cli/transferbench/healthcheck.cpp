#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>

#include "cli/transferbench/commands.h"
#include "cli/transferbench/layouts.h"
#include "core/strings.h"
#include "plan/oversubscription.h"
#include "platform/files.h"
#include "topology/expected_bandwidth.h"

namespace ferry::cli::transferbench {
namespace {

struct HealthCheck {
    const char* title;
    const char* variable;
    double limit_on_mi300;  ///< in GB/s; TransferBench's value
    bool reads_host;
    bool writes_host;  ///< if neither flag is set, the GPUs copy to each other
};

constexpr std::array health_checks{
    HealthCheck{"Testing unidirectional reads from CPU ", "LIMIT_UDIR", 45, true, false},
    HealthCheck{"Testing unidirectional writes to  CPU ", "LIMIT_UDIR", 45, false, true},
    HealthCheck{"Testing bidirectional  reads + writes ", "LIMIT_BDIR", 91, true, true},
    HealthCheck{"Testing all-to-all XGMI copies        ", "LIMIT_A2A", 42, false, false},
};

std::optional<double> parse_limit(const std::string& text) {
    if (text.empty()) return std::nullopt;
    double limit = 0;
    const auto [end, error_code] = std::from_chars(text.data(), text.data() + text.size(), limit);
    if (error_code == std::errc{} && *end == '\0' && std::isfinite(limit) && limit >= 0) return limit;
    throw Error(ErrorCode::bad_input, quote(text) + " is not a rate", "write GB/s as a number, such as 45.5");
}

bool is_peer_check(const HealthCheck& check) { return !check.reads_host && !check.writes_host; }

/// For a host check, the diagonal of the matrix holds each GPU's test.
Matrix make_check_matrix(const HealthCheck& check, const Machine& machine) {
    if (is_peer_check(check)) return presets::make_all_to_all_matrix(machine, {.is_fine_grained = true}, {});
    const auto labels = list_device_labels(machine.get_accelerators());
    Matrix matrix(labels, labels);
    for (std::size_t gpu_index = 0; gpu_index < labels.size(); ++gpu_index) {
        const EngineId engine{EngineKind::kernel, static_cast<int>(gpu_index)};
        Test test;
        if (check.reads_host)
            test.transfers.push_back({{machine.get_nearest_memory(engine.index)}, engine, {}, 0});
        if (check.writes_host)
            test.transfers.push_back({{}, engine, {machine.get_nearest_memory(engine.index)}, 0});
        assign_default_workers(test, machine);
        matrix.add_test(std::move(test), {gpu_index, gpu_index});
    }
    return matrix;
}

/// Returns the minimum healthy rate of `ferry check` in GB/s, or nullopt if the link's rate is unknown.
std::optional<double> get_default_limit(const HealthCheck& check, const Machine& machine,
                                        Matrix::CellIndex cell) {
    const Device& gpu = *machine.get_accelerators()[cell.row];
    if (gpu.get_info().details.get(device_keys::architecture).starts_with("gfx94"))
        return check.limit_on_mi300;
    const Device& peer = is_peer_check(check)
                             ? *machine.get_accelerators()[cell.column]
                             : machine.resolve_device(machine.get_nearest_memory(gpu.get_info().index));
    const auto expected = compute_expected_link_bandwidth(
        gpu.get_link(peer),
        check.reads_host && check.writes_host ? TrafficType::kernel_bidirectional : TrafficType::kernel);
    if (!expected) return std::nullopt;
    // In the worst case all of a GPU's transfers, in both directions, share one link.
    const double flow_count = is_peer_check(check) ? 2 * (machine.get_accelerator_count() - 1) : 1;
    return expected->rate.gigabytes() * expected->warn_fraction / flow_count;
}

std::string format_failure(Matrix::CellIndex cell, std::optional<double> rate, double limit) {
    const std::string name = cell.row == cell.column
                                 ? fmt::format(" GPU {:02}: Measured:", cell.row)
                                 : fmt::format(" GPU {:02} to GPU {:02}:", cell.row, cell.column);
    return rate ? fmt::format("{} {:6.2f} GB/s      Criteria: {:6.2f} GB/s\n", name, *rate, limit)
                : name + " N/A\n";
}

std::string evaluate_check(const HealthCheck& check, const Matrix& matrix, TransferBenchRunner& runner) {
    const std::optional<double> configured_limit =
        runner.get_variables().parse_variable(check.variable, parse_limit);
    std::string failures;
    std::size_t failure_count = 0;
    bool has_unknown_limit = false;
    for (const Matrix::CellIndex cell : list_cells(matrix)) {
        if (matrix.get_transfers(cell).empty()) continue;
        std::optional<double> rate;
        for (const TransferResult& result : matrix.get_measured_transfers(cell))
            rate = rate.value_or(0) + get_gb_per_s(result);
        const auto limit =
            configured_limit ? configured_limit : get_default_limit(check, runner.get_machine(), cell);
        has_unknown_limit |= !limit;
        if (rate >= limit.value_or(0)) continue;
        ++failure_count;
        failures += format_failure(cell, rate, limit.value_or(0));
    }
    if (failure_count > 0) runner.mark_failed();
    if (failure_count > 0) return fmt::format("FAIL ({} test(s))\n{}", failure_count, failures);
    if (matrix.get_tests().empty()) return "SKIPPED (no two GPUs are directly connected)\n";
    return has_unknown_limit ? fmt::format("SKIPPED (the link's rate is unknown; set {})\n", check.variable)
                             : "PASS\n";
}

}  // namespace

void run_healthcheck(TransferBenchRunner& runner, ArgumentList& arguments) {
    const Machine& machine = runner.get_machine();
    if (machine.get_accelerators().empty())
        throw Error(ErrorCode::unavailable, "healthcheck needs a GPU", machine.get_no_gpu_hint());
    for (const HealthCheck& check : health_checks)
        (void)runner.get_variables().parse_variable(check.variable, parse_limit);
    runner.print_run_warnings();
    for (const HealthCheck& check : health_checks) {
        Matrix matrix = make_check_matrix(check, machine);
        if (!runner.measure_matrix(matrix, arguments.get_size()) || runner.is_stopped()) break;
        print(check.title + std::string(machine.get_accelerators().size(), '.') +
              evaluate_check(check, matrix, runner));
    }
}

}  // namespace ferry::cli::transferbench
