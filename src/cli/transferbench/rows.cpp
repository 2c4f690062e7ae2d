#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "cli/transferbench/layouts.h"
#include "core/operands.h"
#include "core/partition.h"
#include "plan/format.h"

namespace ferry::cli::transferbench {
namespace {

const char* get_executor_name(EngineKind kind) {
    return std::array{"CPU", "GPU", "DMA"}.at(static_cast<std::size_t>(kind));
}

Bytes sum_bytes(const TestResult& test) {
    Bytes bytes;
    for (const TransferResult& result : test.transfers) bytes += result.transfer.bytes;
    return bytes;
}

std::string format_rate_and_time(double gb_per_s, double seconds) {
    return fmt::format("| {:7.3f} GB/s | {:8.3f} ms |", gb_per_s, seconds * 1e3);
}

std::string format_processors(const std::vector<int>& processors) {
    std::string text = processors.empty() ? "" : " CUs:";
    std::set<int> chiplets;
    for (const int id : std::set(processors.begin(), processors.end())) {
        chiplets.insert(id / processor_ids_per_chiplet);
        text += fmt::format(" {:02}:{:02}", id / processor_ids_per_chiplet, id % processor_ids_per_chiplet);
    }
    text += " XCCs:";
    for (const int chiplet : chiplets) text += fmt::format(" {:02}", chiplet);
    return text;
}

std::string format_iteration_rows(const TransferResult& result) {
    const std::vector<double> rates = result.compute_sample_rates();
    std::vector<std::size_t> order(rates.size());
    std::ranges::iota(order, std::size_t{0});
    std::ranges::sort(order, {}, [&](std::size_t sample) { return std::pair(-rates[sample], sample); });
    const bool is_kernel = result.transfer.engine.kind == EngineKind::kernel;
    std::string text;
    for (const std::size_t sample : order) {
        text += fmt::format(
            "      Iter {:03}    {}{}\n", sample + 1,
            format_rate_and_time(rates[sample] / 1e9,
                                 result.samples[sample].get_duration().count() / result.pass_count),
            format_processors(is_kernel ? result.processors_by_sample.at(sample) : std::vector<int>{}));
    }
    return text + fmt::format("      StandardDev {}\n",
                              format_rate_and_time(get_deviation_gb_per_s(result), result.time.deviation));
}

std::string format_executor(const EngineId& engine, const EnvironmentVariables& variables) {
    const bool is_grouped = variables.is_enabled("USE_SINGLE_STREAM");
    const std::string name = variables.is_csv() && is_grouped ? std::string(1, get_letter(engine.kind))
                                                              : get_executor_name(engine.kind);
    if (engine.queue) return fmt::format("{}{:02}.{}", name, engine.index, *engine.queue);
    const bool has_wildcard =
        variables.is_enabled("USE_XCC_FILTER") || (is_grouped && engine.kind == EngineKind::dma);
    return fmt::format("{}{:02}{}", name, engine.index, has_wildcard ? ".*" : "");
}

std::string format_transfer_row(const TransferResult& result, int test_number, std::size_t index,
                                const EnvironmentVariables& variables) {
    const Transfer& transfer = result.transfer;
    const std::string sources = format_operands(transfer.sources);
    const std::string executor = format_executor(transfer.engine, variables);
    const std::string destinations = format_operands(transfer.destinations);
    if (variables.is_csv())
        return fmt::format(
            "{},{},{},{},{},{},{},{:.3f},{:.3f},{},{}\n", test_number, index, transfer.bytes.count, sources,
            executor, destinations, transfer.workers, get_gb_per_s(result), result.time.mean * 1e3,
            fmt::join(result.source_addresses, " "), fmt::join(result.destination_addresses, " "));
    const char* indent = variables.is_enabled("USE_SINGLE_STREAM") ? "     " : " ";
    return fmt::format("{:<18}{} {:12} bytes | {} -> {}:{:03} -> {}\n{}",
                       fmt::format("{}Transfer {:02}", indent, index),
                       format_rate_and_time(get_gb_per_s(result), result.time.mean), transfer.bytes.count,
                       sources, executor, transfer.workers, destinations,
                       variables.is_enabled("SHOW_ITERATIONS") ? format_iteration_rows(result) : "");
}

/// Returns the row of `engine`, whose totals are `aggregate`, and those of its transfers.
std::string format_executor_rows(const TestResult& test, int test_number, const EngineId& engine,
                                 const AggregateResult& aggregate, const EnvironmentVariables& variables) {
    std::string rows;
    double rate_sum = 0;
    int worker_count = 0;
    for (std::size_t index = 0; index < test.transfers.size(); ++index) {
        const TransferResult& result = test.transfers[index];
        if (result.transfer.engine.kind != engine.kind || result.transfer.engine.index != engine.index)
            continue;
        rows += format_transfer_row(result, test_number, index, variables);
        rate_sum += get_gb_per_s(result);
        worker_count += result.transfer.workers;
    }
    const double rate = get_gb_per_s(aggregate);
    if (variables.is_csv())
        return rows + fmt::format("{},ALL,{},ALL,{}{:02},ALL,{},{:.3f},{:.3f},ALL,ALL\n", test_number,
                                  aggregate.bytes.count, get_letter(engine.kind), engine.index, worker_count,
                                  rate, aggregate.span.mean * 1e3);
    return fmt::format(
        " Executor: {} {:02} {} {:12} bytes | {:<7.3f} GB/s (sum)\n{}", get_executor_name(engine.kind),
        engine.index, format_rate_and_time(rate, aggregate.span.mean), aggregate.bytes.count, rate_sum, rows);
}

}  // namespace

std::string format_operands(std::span<const Memory> memories) {
    return memories.empty() ? "N" : to_string(memories);
}

double get_aggregate_gb_per_s(const TestResult& test) {
    return (sum_bytes(test) / Seconds{test.host_time.mean}).gigabytes();
}

double get_deviation_gb_per_s(const TransferResult& result) {
    const SampleStatistics rates = compute_statistics(result.compute_sample_rates());
    return std::hypot(rates.deviation, rates.mean - result.get_mean_rate().bytes_per_second) / 1e9;
}

std::string format_test_rows(const TestResult& test, int test_number, const EnvironmentVariables& variables) {
    const bool is_grouped = variables.is_enabled("USE_SINGLE_STREAM");
    std::string text;
    double max_time = 0;
    for (std::size_t index = 0; index < test.transfers.size(); ++index) {
        max_time = std::max(max_time, test.transfers[index].time.mean);
        if (!is_grouped) text += format_transfer_row(test.transfers[index], test_number, index, variables);
    }
    for (const auto& [engine, aggregate] : compute_engine_aggregates(test.transfers)) {
        if (!is_grouped || !aggregate) continue;
        text += format_executor_rows(test, test_number, {engine.first, engine.second}, *aggregate, variables);
        max_time = std::max(max_time, aggregate->span.mean);
    }
    const double rate = get_aggregate_gb_per_s(test);
    const double time = test.host_time.mean;
    const std::uint64_t bytes = sum_bytes(test).count;
    if (variables.is_csv())
        return text + fmt::format("{},ALL,{},ALL,ALL,ALL,ALL,{:.3f},{:.3f},ALL,ALL\n", test_number, bytes,
                                  rate, time * 1e3);
    return text + fmt::format(" Aggregate (CPU)  {} {:12} bytes | Overhead: {:.3f} ms\n",
                              format_rate_and_time(rate, time), bytes, std::max(0.0, time - max_time) * 1e3);
}

std::string format_address_lines(const TestResult& test) {
    std::string text = "Memory prepared:\n";
    for (int index = 0; const TransferResult& result : test.transfers) {
        text += fmt::format("Transfer {:03}:\n", index++);
        for (int i = 0; const void* address : result.source_addresses)
            text += fmt::format("  SRC {}: {}\n", i++, address);
        for (int i = 0; const void* address : result.destination_addresses)
            text += fmt::format("  DST {}: {}\n", i++, address);
    }
    return text;
}

std::string format_range_lines(const Test& test, Bytes unit, bool kernels_use_ranges) {
    std::string text;
    for (std::size_t index = 0; index < test.transfers.size(); ++index) {
        const Transfer& transfer = test.transfers[index];
        const bool is_partitioned = transfer.engine.kind == EngineKind::cpu ||
                                    (transfer.engine.kind == EngineKind::kernel && kernels_use_ranges);
        const auto worker_count = static_cast<std::uint64_t>(transfer.workers);
        for (std::uint64_t worker = 0; worker < worker_count; ++worker) {
            const WordRange range = is_partitioned ? partition_range(words_in(transfer.bytes), words_in(unit),
                                                                     worker_count, worker)
                                                   : WordRange{0, words_in(transfer.bytes)};
            text += fmt::format("Transfer {:02} SE:{:02}: {:10} floats: {:10} to {:10}\n", index, worker,
                                range.count, range.first, range.end());
        }
    }
    return text;
}

}  // namespace ferry::cli::transferbench
