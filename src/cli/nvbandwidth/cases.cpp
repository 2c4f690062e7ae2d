#include "cli/nvbandwidth/cases.h"

#include <fmt/format.h>

#include <utility>

#include "core/strings.h"
#include "pattern/pointer_chase.h"
#include "plan/format.h"
#include "plan/oversubscription.h"

namespace ferry::cli::nvbandwidth {
namespace {

constexpr Bytes chain_size = 2_MiB;

/// Returns the cases that have a CE and an SM version, without that suffix.
std::vector<TestCase> list_bandwidth_cases() {
    using enum CaseScope;
    return {
        {"host_to_device_memcpy", host, true, false, "->", "H2D pinned, one GPU at a time"},
        {"device_to_host_memcpy", host, false, false, "<-", "D2H pinned, one GPU at a time"},
        {"host_to_device_bidirectional_memcpy", host, true, true, "<->", "H2D during D2H on the same GPU"},
        {"device_to_host_bidirectional_memcpy", host, false, true, "<->", "D2H during H2D on the same GPU"},
        {"device_to_device_memcpy_read", pair, true, false, "->", "The row's GPU reads from the column's"},
        {"device_to_device_memcpy_write", pair, false, false, "<-", "The row's GPU writes to the column's"},
        {"device_to_device_bidirectional_memcpy_read", pair, true, true, "<->", "Bidirectional P2P reads"},
        {"device_to_device_bidirectional_memcpy_write", pair, false, true, "<->", "Bidirectional P2P writes"},
        {"all_to_host_memcpy", all_hosts, false, false, "<-", "D2H of each GPU during D2H on all GPUs"},
        {"all_to_host_bidirectional_memcpy", all_hosts, false, true, "<->", "D2H, all GPUs bidirectional"},
        {"host_to_all_memcpy", all_hosts, true, false, "->", "H2D of each GPU during H2D on all GPUs"},
        {"host_to_all_bidirectional_memcpy", all_hosts, true, true, "<->", "H2D, all GPUs bidirectional"},
        {"all_to_one_write", all_to_one, false, false, "<-", "The total that its peers write to each GPU"},
        {"all_to_one_read", all_to_one, true, false, "->", "The total that its peers read from each GPU"},
        {"one_to_all_write", one_to_all, false, false, "->", "The total that each GPU writes to its peers"},
        {"one_to_all_read", one_to_all, true, false, "<-", "The total that each GPU reads from its peers"},
    };
}

bool are_peers(const Machine& machine, int gpu, int peer) {
    return gpu != peer && !machine.get_accelerator(gpu).get_link(machine.get_accelerator(peer)).is_via_host;
}

/// Returns a transfer that `gpu` executes between its own memory and `remote`.
Transfer make_transfer(const TestCase& test_case, int gpu, const Memory& remote) {
    Transfer transfer{{{MemoryKind::device, gpu}}, {test_case.engine, gpu}, {remote}, 0};
    if (test_case.is_read) std::swap(transfer.sources, transfer.destinations);
    if (test_case.is_latency) {
        transfer.destinations.clear();
        transfer.access = Access::chase_in_order;
        transfer.bytes = chain_size;
    }
    return transfer;
}

Test make_pair_test(const TestCase& test_case, const Machine& machine, int row, int column) {
    if (!are_peers(machine, row, column)) return {};
    Test test{{make_transfer(test_case, row, {MemoryKind::device, column})}};
    if (!test_case.is_bidirectional) return test;
    test.transfers.push_back(make_transfer(test_case, column, {MemoryKind::device, row}));
    // The first transfer is always the one towards the row's GPU.
    if (!test_case.is_read) std::swap(test.transfers.front(), test.transfers.back());
    return test;
}

/// Every transfer but the first of `test` is background load.
void add_host_traffic(Test& test, const TestCase& test_case, const Machine& machine, int gpu,
                      bool uses_affinity) {
    const Memory host =
        uses_affinity ? machine.get_nearest_memory(gpu) : Memory{MemoryKind::pinned, machine.home_node};
    Transfer transfer = make_transfer(test_case, gpu, host);
    transfer.background = !test.transfers.empty();
    if (test_case.is_bidirectional && test_case.engine == EngineKind::kernel) {
        // One kernel reads host memory and writes it back, which keeps the two directions synchronized. Over
        // PCIe a few SMs are fastest, since more only lengthen the queues.
        transfer.sources = transfer.destinations = {host};
        const Device& device = machine.get_accelerator(gpu);
        if (device.get_link(machine.resolve_device(host)).kind == LinkKind::pcie)
            transfer.workers = std::max(4, device.get_info().processor_count / 32);
    } else if (test_case.is_bidirectional) {
        test.transfers.push_back(transfer);
        std::swap(transfer.sources, transfer.destinations);
        transfer.background = true;
    }
    test.transfers.push_back(std::move(transfer));
}

Test make_gpu_test(const TestCase& test_case, const Machine& machine, int gpu, bool uses_affinity) {
    using enum CaseScope;
    if (test_case.scope == local) return {{make_transfer(test_case, gpu, {MemoryKind::device, gpu})}};
    Test test;
    if (!test_case.needs_peers()) add_host_traffic(test, test_case, machine, gpu, uses_affinity);
    for (int peer = 0; peer < machine.get_accelerator_count(); ++peer) {
        if (test_case.scope == all_hosts && peer != gpu)
            add_host_traffic(test, test_case, machine, peer, uses_affinity);
        if (test_case.scope == all_to_one && are_peers(machine, peer, gpu))
            test.transfers.push_back(make_transfer(test_case, peer, {MemoryKind::device, gpu}));
        if (test_case.scope == one_to_all && are_peers(machine, gpu, peer))
            test.transfers.push_back(make_transfer(test_case, gpu, {MemoryKind::device, peer}));
    }
    return test;
}

using Transfers = std::span<const TransferResult>;

/// Converts `rates` from bytes per second to GB/s or, for a pointer chase, to ns per load.
std::vector<double> convert_rates(std::vector<double> rates, const Transfer& transfer) {
    for (double& rate : rates) {
        const double seconds = static_cast<double>(transfer.bytes.count) / rate;
        rate = transfer.access == Access::bulk
                   ? rate / 1e9
                   : seconds * 1e9 / PointerChase(transfer.bytes).get_load_count();
    }
    return rates;
}

std::vector<double> get_sample_values(const TransferResult& result) {
    return convert_rates(result.compute_sample_rates(), result.transfer);
}

std::vector<double> get_total_samples(Transfers transfers) {
    return convert_rates(compute_aggregate(transfers).value_or(AggregateResult{}).sample_rates,
                         transfers.front().transfer);
}

std::string format_flow(const TestCase& test_case, const Transfer& transfer) {
    const auto format_memory = [&](const Memory& memory) {
        return memory.kind == MemoryKind::device ? fmt::format("Device {}", memory.index) : "Host";
    };
    const std::string source = format_memory(transfer.sources.front());
    const std::string destination = format_memory(transfer.destinations.front());
    if (transfer.sources != transfer.destinations) return source + " -> " + destination;
    // For a round trip, the case selects the direction that is printed.
    const std::string executor = format_memory({MemoryKind::device, transfer.engine.index});
    return test_case.is_read ? source + " -> " + executor : executor + " -> " + destination;
}

void append_sample_lines(const TestCase& test_case, Transfers transfers, std::vector<std::string>& lines) {
    std::vector<std::pair<std::string, std::vector<double>>> series;
    for (const TransferResult& result : transfers)
        series.emplace_back(format_flow(test_case, result.transfer), get_sample_values(result));
    if (test_case.needs_peers() && test_case.scope != CaseScope::pair)
        series.emplace_back("Total Bandwidth ", get_total_samples(transfers));
    for (std::size_t sample = 0; sample < transfers.front().samples.size(); ++sample) {
        for (const auto& [name, rates] : series)
            lines.push_back(fmt::format("Sample {}: {}: {:.2f} GB/s", sample, name, rates[sample]));
    }
}

}  // namespace

std::string TestCase::format_title(const std::string& matrix_name) const {
    const char* row_kind = needs_peers() ? "GPU" : "CPU";
    if (is_latency)
        return fmt::format("{} SM {}(row) <-> GPU(column) (ns)",
                           needs_peers() ? "Device to Device Latency" : "memory latency", row_kind);
    if (scope == CaseScope::local) return "memcpy local GPU(column) bandwidth (GB/s)";
    return fmt::format("memcpy {} {}(row) {} GPU(column) {}{}bandwidth (GB/s)",
                       engine == EngineKind::dma ? "CE" : "SM", row_kind, arrow, matrix_name,
                       matrix_name.empty() ? "" : " ");
}

const std::vector<TestCase>& get_test_cases() {
    static const std::vector<TestCase> test_cases = [] {
        std::vector<TestCase> list;
        for (const bool is_dma : {true, false}) {
            for (TestCase test_case : list_bandwidth_cases()) {
                test_case.name += is_dma ? "_ce" : "_sm";
                test_case.description += is_dma ? ", by copy engine" : ", by kernel";
                test_case.engine = is_dma ? EngineKind::dma : EngineKind::kernel;
                list.push_back(std::move(test_case));
            }
        }
        list.push_back({"host_device_latency_sm", CaseScope::host, true, false, "",
                        "One dependent load from pinned host memory", EngineKind::kernel, true});
        list.push_back({"device_to_device_latency_sm", CaseScope::pair, true, false, "",
                        "One dependent load by the row's GPU from the column's", EngineKind::kernel, true});
        list.push_back({"device_local_copy", CaseScope::local, false, false, "",
                        "Within each GPU's memory, by the driver's copy"});
        return list;
    }();
    return test_cases;
}

Matrix make_case_matrix(const TestCase& test_case, const Machine& machine, Bytes size, bool uses_affinity) {
    const bool is_square = test_case.scope == CaseScope::pair;
    const auto labels = list_device_labels(machine.get_accelerators());
    Matrix matrix(is_square ? labels : std::vector<std::string>(1), labels);
    for (std::size_t row = 0; row < matrix.get_row_labels().size(); ++row) {
        for (std::size_t column = 0; column < labels.size(); ++column) {
            const auto gpu = static_cast<int>(column);
            Test test = is_square ? make_pair_test(test_case, machine, static_cast<int>(row), gpu)
                                  : make_gpu_test(test_case, machine, gpu, uses_affinity);
            if (test.transfers.empty()) continue;
            assign_default_workers(test, machine);
            matrix.add_test(std::move(test), {row, column});
        }
    }
    matrix.prepare_tests(machine, size);
    return matrix;
}

CaseResult make_case_result(const TestCase& test_case, const Matrix& matrix, bool uses_mean) {
    CaseResult result{.name = test_case.name, .is_latency = test_case.is_latency};
    for (const TestResult& test : matrix.get_results()) {
        const TransferResult& worst = find_worst_transfer(test.transfers);
        if (!worst.is_ok())
            result.reasons.push_back(fmt::format("{}: {}: {}", format_route(worst.transfer),
                                                 to_string(worst.status), worst.reason));
        else if (!test_case.is_latency)
            append_sample_lines(test_case, test.transfers, result.sample_lines);
    }
    if (matrix.get_results().size() < matrix.get_tests().size()) result.reasons.emplace_back("interrupted");
    if (!result.reasons.empty()) result.outcome = CaseOutcome::failed;

    const auto compute_center = [uses_mean](std::vector<double> samples) {
        const SampleStatistics statistics = compute_statistics(std::move(samples));
        return uses_mean ? statistics.mean : statistics.median;
    };
    const auto add_matrix = [&](const std::string& name, const auto& compute_value) {
        ResultMatrix& output =
            result.matrices.emplace_back(ResultMatrix{test_case.name, test_case.format_title(name)});
        if (!name.empty()) output.key += '_' + to_lowercase(name);
        for (std::size_t row = 0; row < matrix.get_row_labels().size(); ++row) {
            auto& cells = output.rows.emplace_back(matrix.get_column_labels().size());
            for (std::size_t column = 0; column < cells.size(); ++column) {
                const Transfers transfers = matrix.get_measured_transfers({row, column});
                if (!transfers.empty()) cells[column] = output.values.emplace_back(compute_value(transfers));
            }
        }
    };
    if (test_case.scope != CaseScope::pair || !test_case.is_bidirectional) {
        add_matrix("", [&](Transfers transfers) { return compute_center(get_total_samples(transfers)); });
        return result;
    }
    const std::string verb = test_case.is_read ? "Read" : "Write";
    const auto get_rate = [&](const auto& transfer) { return compute_center(get_sample_values(transfer)); };
    add_matrix(verb + '1', [&](Transfers pair) { return get_rate(pair[0]); });
    add_matrix(verb + '2', [&](Transfers pair) { return get_rate(pair[1]); });
    add_matrix("Total", [&](Transfers pair) { return get_rate(pair[0]) + get_rate(pair[1]); });
    return result;
}

}  // namespace ferry::cli::nvbandwidth
