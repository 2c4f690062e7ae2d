#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>

#include "cli/transferbench/layouts.h"
#include "plan/format.h"

namespace ferry::cli::transferbench {
namespace {

using Transfers = std::span<const TransferResult>;
using OptionalRate = std::optional<double>;

std::string format_cell(OptionalRate value, int width, int decimals) {
    return value ? fmt::format("{:{}.{}f}", *value, width, decimals) : fmt::format("{:>{}}", "N/A", width);
}

OptionalRate get_cell_rate(const Matrix& matrix, Matrix::CellIndex cell) {
    const Transfers transfers = matrix.get_measured_transfers(cell);
    return transfers.empty() ? OptionalRate{} : get_gb_per_s(transfers.front());
}

/// `index` counts the NUMA nodes first, then the GPUs.
std::string format_device_name(std::size_t index, std::size_t node_count, const char* separator) {
    return fmt::format("{}{}{:02}", index < node_count ? "CPU" : "GPU", separator,
                       index < node_count ? index : index - node_count);
}

struct P2pLine {
    const char* suffix;
    std::function<double(Transfers)> compute_rate;
};

/// Returns the lines that are printed for each source device.
std::vector<P2pLine> list_p2p_lines(bool is_bidirectional, bool has_statistics) {
    std::vector<P2pLine> lines;
    for (std::size_t index = 0; index < (is_bidirectional ? 2U : 1U); ++index) {
        lines.emplace_back(index == 0 ? " ->" : "<- ", [=](auto pair) { return get_gb_per_s(pair[index]); });
        if (!has_statistics) continue;
        const auto list_rates = [=](Transfers pair) { return pair[index].compute_sample_rates(); };
        lines.emplace_back("min", [=](auto pair) { return compute_statistics(list_rates(pair)).min / 1e9; });
        lines.emplace_back("max", [=](auto pair) { return compute_statistics(list_rates(pair)).max / 1e9; });
        lines.emplace_back(" sd", [=](Transfers pair) { return get_deviation_gb_per_s(pair[index]); });
    }
    if (is_bidirectional)
        lines.emplace_back("<->", [](auto pair) { return get_gb_per_s(pair[0]) + get_gb_per_s(pair[1]); });
    return lines;
}

/// Returns the mean rates of the transfers between different devices: CPU to CPU, CPU to GPU and so on.
std::string format_p2p_averages(const Matrix& matrix, std::size_t node_count) {
    std::array<std::vector<double>, 4> rates_by_group;
    for (const Matrix::CellIndex cell : list_cells(matrix)) {
        if (cell.row == cell.column) continue;
        auto& rates = rates_by_group.at((cell.row < node_count ? 0 : 2) + (cell.column < node_count ? 0 : 1));
        for (const TransferResult& result : matrix.get_measured_transfers(cell))
            rates.push_back(get_gb_per_s(result));
    }
    std::string text;
    for (const auto& rates : rates_by_group)
        text += format_cell(rates.empty() ? OptionalRate{} : compute_statistics(rates).mean, 10, 2);
    return text;
}

std::string format_schmoo_route(const Transfer& transfer) {
    const auto format_operand = [](const std::vector<Memory>& memories) {
        if (memories.empty()) return std::string("N00");
        return fmt::format("{}{:02}", get_letter(memories.front().kind), memories.front().index);
    };
    return fmt::format("{}->G{:02}->{}", format_operand(transfer.sources), transfer.engine.index,
                       format_operand(transfer.destinations));
}

}  // namespace

std::vector<Matrix::CellIndex> list_cells(const Matrix& matrix) {
    std::vector<Matrix::CellIndex> cells;
    for (std::size_t row = 0; row < matrix.get_row_labels().size(); ++row) {
        for (std::size_t column = 0; column < matrix.get_column_labels().size(); ++column)
            cells.push_back({row, column});
    }
    return cells;
}

std::string format_p2p_table(const Matrix& matrix, std::size_t node_count, bool is_bidirectional,
                             const EnvironmentVariables& variables) {
    const std::size_t device_count = matrix.get_row_labels().size();
    const char* comma = variables.is_csv() ? "," : "";
    std::string text;
    const auto add_line = [&](const std::string& label, const auto& format_column) {
        text += fmt::format("{:>12}{}", label, comma);
        for (std::size_t column = 0; column < device_count; ++column)
            text += fmt::format("{}{:>10}{}", column == node_count && column > 0 ? "   " : "",
                                format_column(column), comma);
        text += '\n';
    };
    const char* corner = variables.is_enabled("USE_REMOTE_READ") ? "SRC\\EXE+DST" : "SRC+EXE\\DST";
    add_line(is_bidirectional ? "SRC\\DST" : corner,
             [&](std::size_t column) { return format_device_name(column, node_count, " "); });
    for (std::size_t row = 0; row < device_count; ++row) {
        if (row == node_count && row > 0) text += '\n';
        for (const P2pLine& line :
             list_p2p_lines(is_bidirectional, variables.is_enabled("SHOW_ITERATIONS"))) {
            add_line(format_device_name(row, node_count, " ") + ' ' + line.suffix, [&](std::size_t column) {
                const Transfers pair = matrix.get_measured_transfers({row, column});
                return format_cell(pair.empty() ? OptionalRate{} : line.compute_rate(pair), 10, 2);
            });
        }
        if (is_bidirectional && row + 1 < device_count) text += '\n';
    }
    if (variables.is_csv()) return text;
    return text + fmt::format("{:25}  CPU->CPU  CPU->GPU  GPU->CPU  GPU->GPU\nAverages (During {}):{}\n\n",
                              "", is_bidirectional ? " BiDir" : "UniDir",
                              format_p2p_averages(matrix, node_count));
}

std::string format_a2a_table(const Matrix& matrix, bool is_csv) {
    const char separator = is_csv ? ',' : ' ';
    const TestResult& test = matrix.get_results().front();
    const auto executors = compute_engine_aggregates(test.transfers);
    const std::size_t gpu_count = matrix.get_row_labels().size();
    const auto format_total = [&](double value) { return fmt::format("   {}{:8.3f}", separator, value); };

    std::string text = fmt::format("\nSummary:\n{:=<58}\nSRC\\DST ", "");
    for (std::size_t column = 0; column < gpu_count; ++column)
        text += fmt::format("{}GPU {:02}    ", separator, column);
    text += fmt::format("   {0}STotal     {0}Actual\n", separator);

    std::vector<double> received(gpu_count);
    std::vector<double> actuals(gpu_count);
    double total_rate = 0;
    for (std::size_t row = 0; row < gpu_count; ++row) {
        double sent = 0;
        text += fmt::format("GPU {:02}", row);
        for (std::size_t column = 0; column < gpu_count; ++column) {
            text += fmt::format("{}{}  ", separator, format_cell(get_cell_rate(matrix, {row, column}), 8, 3));
            for (const TransferResult& result : matrix.get_measured_transfers({row, column})) {
                const EngineId& engine = result.transfer.engine;
                sent += get_gb_per_s(result);
                received[column] += get_gb_per_s(result);
                const auto& executor = executors.at({engine.kind, engine.index});
                actuals[row] = std::max(actuals[row], get_gb_per_s(executor.value_or(AggregateResult{})));
            }
        }
        text += format_total(sent) + format_total(actuals[row]) + '\n';
        total_rate += sent;
    }
    text += "\nRTotal";
    for (const double value : received) text += fmt::format("{}{:8.3f}  ", separator, value);
    return text + format_total(total_rate) + format_total(std::ranges::min(actuals)) +
           format_total(std::ranges::max(actuals)) +
           fmt::format(
               "\n\nAverage   bandwidth (GPU Timed): {:8.3f} GB/s\nAggregate bandwidth (GPU Timed): {:8.3f} "
               "GB/s\nAggregate bandwidth (CPU Timed): {:8.3f} GB/s\n",
               total_rate / static_cast<double>(test.transfers.size()), total_rate,
               get_aggregate_gb_per_s(test));
}

std::string format_scaling_table(const Matrix& matrix, std::size_t node_count, bool is_csv) {
    const char separator = is_csv ? ',' : ' ';
    std::vector<std::pair<OptionalRate, std::size_t>> best(matrix.get_column_labels().size());
    std::string text = "NumCUs";
    for (std::size_t column = 0; column < best.size(); ++column)
        text += fmt::format("{}  {}     ", separator, format_device_name(column, node_count, ""));
    for (std::size_t row = 0; row < matrix.get_row_labels().size(); ++row) {
        text += fmt::format("\n{:4}  ", row + 1);
        for (std::size_t column = 0; column < best.size(); ++column) {
            const OptionalRate rate = get_cell_rate(matrix, {row, column});
            text += fmt::format("{}{}     ", separator, format_cell(rate, 7, 2));
            if (rate > best[column].first) best[column] = {rate, row + 1};
        }
    }
    text += "\n Best ";
    for (const auto& [rate, worker_count] : best)
        text += fmt::format("{}{}({:3})", separator, format_cell(rate, 7, 2), worker_count);
    return text + '\n';
}

std::string format_schmoo_table(const Matrix& matrix) {
    const std::size_t column_count = matrix.get_column_labels().size();
    std::string text =
        "       | Local Read  | Local Write | Local Copy  | Remote Read | Remote Write| Remote Copy |\n  "
        "#CUs |";
    for (const Test& test : std::span(matrix.get_tests()).first(column_count))
        text += format_schmoo_route(test.transfers.front()) + '|';
    text += "\n|------|";
    for (std::size_t column = 0; column < column_count; ++column) text += "-------------|";
    for (std::size_t row = 0; row < matrix.get_row_labels().size(); ++row) {
        text += fmt::format("\n   {:3}", row + 1);
        for (std::size_t column = 0; column < column_count; ++column)
            text += "   " + format_cell(get_cell_rate(matrix, {row, column}), 11, 3);
        text += "  ";
    }
    return text + '\n';
}

std::string format_fan_out_table(const Matrix& matrix, std::optional<int> local_gpu, int worker_count,
                                 bool is_csv) {
    const char separator = is_csv ? ',' : ' ';
    std::string text;
    // TransferBench numbers the selected GPUs from 0. There is no column for `local_gpu`.
    for (int column = 0; std::cmp_less(column, matrix.get_column_labels().size()); ++column)
        text += fmt::format(
            "   {:<7}  {}",
            get_label(DeviceKind::gpu, local_gpu && column >= *local_gpu ? column + 1 : column), separator);
    text += is_csv ? "\n" : '\n' + std::string(13 * matrix.get_column_labels().size(), '-') + '\n';
    for (std::size_t row = 0; row < matrix.get_results().size(); ++row) {
        for (std::size_t column = 0; column < matrix.get_column_labels().size(); ++column) {
            const std::string rate = format_cell(get_cell_rate(matrix, {row, column}), 8, 3);
            const bool is_unused = matrix.get_transfers({row, column}).empty();
            text += fmt::format("  {:8}  {}", is_unused ? "" : rate, separator);
        }
        const std::vector<Transfer>& transfers = matrix.get_tests()[row].transfers;
        text += fmt::format(" {} {}", transfers.size(), worker_count);
        for (const Transfer& transfer : transfers)
            text += fmt::format(" ({} {} {})", format_operands(transfer.sources), to_string(transfer.engine),
                                format_operands(transfer.destinations));
        text += '\n';
    }
    return text;
}

}  // namespace ferry::cli::transferbench
