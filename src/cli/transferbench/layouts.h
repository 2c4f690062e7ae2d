#pragma once

#include <span>
#include <string>

#include "cli/transferbench/environment_variables.h"
#include "commands/presets/matrices.h"

/// Formats tests, matrices and the topology in TransferBench's layouts.
namespace ferry::cli::transferbench {

inline constexpr const char* csv_header =
    "Test#,Transfer#,NumBytes,Src,Exe,Dst,CUs,BW(GB/s),Time(ms),SrcAddr,DstAddr\n";

/// Returns a row for each executor, each transfer and the aggregate. All transfers must have succeeded.
std::string format_test_rows(const TestResult& test, int test_number, const EnvironmentVariables& variables);

/// The output of USE_INTERACTIVE and of DEBUG.
std::string format_address_lines(const TestResult& test);
std::string format_range_lines(const Test& test, Bytes unit, bool kernels_use_ranges);

/// Returns text such as "C0G1", or "N" if `memories` is empty.
std::string format_operands(std::span<const Memory> memories);

/// TransferBench computes a rate from the mean time, not as the mean of the rates.
inline double get_gb_per_s(const TransferResult& result) { return result.get_mean_rate().gigabytes(); }
inline double get_gb_per_s(const AggregateResult& aggregate) {
    return (aggregate.bytes / Seconds{aggregate.span.mean}).gigabytes();
}
/// Returns the total rate of the transfers of `test`, timed on the host.
double get_aggregate_gb_per_s(const TestResult& test);
/// Returns the RMS deviation of the iterations' rates from the rate of the mean time.
double get_deviation_gb_per_s(const TransferResult& result);

/// Returns the indices of all cells, row by row.
std::vector<Matrix::CellIndex> list_cells(const Matrix& matrix);

std::string format_p2p_table(const Matrix& matrix, std::size_t node_count, bool is_bidirectional,
                             const EnvironmentVariables& variables);
std::string format_a2a_table(const Matrix& matrix, bool is_csv);
std::string format_scaling_table(const Matrix& matrix, std::size_t node_count, bool is_csv);
std::string format_schmoo_table(const Matrix& matrix);
/// Each row ends with its test as a config file line, which includes `worker_count`.
std::string format_fan_out_table(const Matrix& matrix, std::optional<int> local_gpu, int worker_count,
                                 bool is_csv);

/// Returns the NUMA node and GPU tables that are printed when there are no arguments.
std::string format_topology(const Machine& machine, bool is_csv);

}  // namespace ferry::cli::transferbench
