#include "commands/presets/matrices.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/containers.h"
#include "core/strings.h"
#include "plan/oversubscription.h"

namespace ferry::presets {
namespace {

MemoryKind get_gpu_memory_kind(const TransferOptions& options) {
    return options.is_fine_grained ? MemoryKind::fine_device : MemoryKind::device;
}

void check_gpu_exists(const Machine& machine, int gpu) {
    const std::size_t gpu_count = machine.get_accelerators().size();
    if (gpu_count == 0)
        throw Error(ErrorCode::unavailable, "this preset needs a GPU", machine.get_no_gpu_hint());
    if (std::cmp_less(gpu, gpu_count)) return;
    throw Error(ErrorCode::bad_input, fmt::format("there is no GPU {}", gpu),
                fmt::format("this machine has {}, numbered from 0", format_count(gpu_count, "GPU")));
}

std::vector<Memory> list_endpoints(const Machine& machine, const TransferOptions& options) {
    std::vector<Memory> memories;
    const MemoryKind host_kind = options.is_fine_grained ? MemoryKind::fine_host : MemoryKind::pinned;
    for (const Device* node : machine.get_nodes()) memories.push_back({host_kind, node->get_info().index});
    for (const Device* gpu : machine.get_accelerators())
        memories.push_back({get_gpu_memory_kind(options), gpu->get_info().index});
    return memories;
}

std::vector<std::string> list_endpoint_labels(const Machine& machine) {
    std::vector<std::string> labels = list_device_labels(machine.get_devices(DeviceKind::node));
    append_range(labels, list_device_labels(machine.get_accelerators()));
    return labels;
}

/// Returns `transfer` with an engine of the device that owns `local_memory`.
Transfer assign_engine(const Memory& local_memory, Transfer transfer, const TransferOptions& options) {
    const bool is_gpu = device_kind(local_memory.kind) == DeviceKind::gpu;
    transfer.engine = {is_gpu ? options.gpu_engine : EngineKind::cpu, local_memory.index};
    transfer.workers = is_gpu ? options.gpu_worker_count.value_or(0) : options.cpu_worker_count;
    return transfer;
}

/// Returns a column for each of `labels`, with the route of that index, and a row for each worker count up to
/// `max_count`.
Matrix make_worker_count_matrix(std::vector<Transfer> routes, const std::vector<std::string>& labels,
                                int max_count) {
    Matrix matrix({}, labels);
    for (int worker_count = 1; worker_count <= max_count; ++worker_count) {
        const std::size_t row = matrix.add_row(std::to_string(worker_count));
        for (std::size_t column = 0; column < labels.size(); ++column) {
            routes[column].workers = worker_count;
            matrix.add_test({{routes[column]}}, {row, column});
        }
    }
    return matrix;
}

Transfer make_peer_transfer(int peer, const TransferOptions& options, const FanOutConfig& config) {
    const int local = config.local_gpu;
    Transfer route;
    if (config.source) route.sources = {{*config.source, config.is_inbound ? peer : local}};
    if (config.destination) route.destinations = {{*config.destination, config.is_inbound ? local : peer}};
    return assign_engine({MemoryKind::device, options.is_remote_read ? peer : local}, route, options);
}

}  // namespace

Matrix make_p2p_matrix(const Machine& machine, const TransferOptions& options, Directionality directionality,
                       bool has_gpu_fallback) {
    const auto make_copy = [&](const Memory& from, const Memory& to) {
        const Transfer route{.sources = {from}, .destinations = {to}};
        const Transfer default_transfer = assign_engine(options.is_remote_read ? to : from, route, options);
        const bool needs_fallback = has_gpu_fallback && default_transfer.engine.kind == EngineKind::cpu &&
                                    !machine.check_support(default_transfer);
        return needs_fallback ? assign_engine(options.is_remote_read ? from : to, route, options)
                              : default_transfer;
    };
    const std::vector<Memory> endpoints = list_endpoints(machine, options);
    Matrix matrix(list_endpoint_labels(machine), list_endpoint_labels(machine));
    for (std::size_t from = 0; from < endpoints.size(); ++from) {
        for (std::size_t to = 0; to < endpoints.size(); ++to) {
            if (directionality == Directionality::bidirectional && from == to) continue;
            Test test{{make_copy(endpoints[from], endpoints[to])}};
            if (directionality == Directionality::bidirectional)
                test.transfers.push_back(make_copy(endpoints[to], endpoints[from]));
            assign_default_workers(test, machine);
            matrix.add_test(std::move(test), {from, to});
        }
    }
    return matrix;
}

Matrix make_all_to_all_matrix(const Machine& machine, const TransferOptions& options, AllToAllConfig config) {
    check_gpu_exists(machine, 0);
    const auto gpus = machine.get_accelerators();
    Test test;
    std::vector<Matrix::CellIndex> cell_indices;
    for (std::size_t from = 0; from < gpus.size(); ++from) {
        for (std::size_t to = 0; to < gpus.size(); ++to) {
            const Link link = gpus[from]->get_link(*gpus[to]);
            if (config.is_direct_only && (from == to || (link.kind == LinkKind::xgmi && link.hop_count > 1)))
                continue;
            const Memory source{get_gpu_memory_kind(options), static_cast<int>(from)};
            const Memory destination{get_gpu_memory_kind(options), static_cast<int>(to)};
            const bool crosses_link =
                link.hop_count > 0 && (options.is_remote_read || config.destination_count > 0);
            const Transfer route{.sources = std::vector(config.source_count, source),
                                 .destinations = std::vector(config.destination_count, destination),
                                 .shares_source = crosses_link};
            test.transfers.push_back(
                assign_engine(options.is_remote_read ? destination : source, route, options));
            cell_indices.push_back({from, to});
        }
    }
    Matrix matrix(list_device_labels(gpus), list_device_labels(gpus));
    assign_default_workers(test, machine);
    if (!cell_indices.empty()) matrix.add_test_per_transfer(std::move(test), cell_indices);
    return matrix;
}

Matrix make_scaling_matrix(const Machine& machine, int gpu, int max_count) {
    check_gpu_exists(machine, gpu);
    auto routes = to_vector(list_endpoints(machine, {}), [gpu](const Memory& destination) {
        return Transfer{{{MemoryKind::device, gpu}}, {EngineKind::kernel, gpu}, {destination}};
    });
    return make_worker_count_matrix(std::move(routes), list_endpoint_labels(machine), max_count);
}

Matrix make_schmoo_matrix(const Machine& machine, const TransferOptions& options, int local,
                          std::optional<int> remote, int max_count) {
    check_gpu_exists(machine, std::max(local, remote.value_or(0)));
    const EngineId engine{EngineKind::kernel, local};
    const std::vector<Memory> local_memory{{get_gpu_memory_kind(options), local}};
    std::vector<Transfer> routes;
    std::vector<std::string> labels{"local read", "local write", "local copy"};
    if (remote) labels.insert(labels.end(), {"remote read", "remote write", "remote copy"});
    for (const int gpu : {local, remote.value_or(local)}) {
        const std::vector<Memory> memory{{get_gpu_memory_kind(options), gpu}};
        routes.insert(routes.end(),
                      {{memory, engine, {}}, {{}, engine, memory}, {local_memory, engine, memory}});
    }
    return make_worker_count_matrix(std::move(routes), labels, max_count);
}

Matrix make_fan_out_matrix(const Machine& machine, const TransferOptions& options,
                           const FanOutConfig& config) {
    check_gpu_exists(machine, config.local_gpu);
    std::vector<int> peers;
    std::vector<std::string> labels;
    for (int gpu = 0; gpu < machine.get_accelerator_count(); ++gpu) {
        if (gpu == config.local_gpu && machine.get_accelerator_count() > 1) continue;
        peers.push_back(gpu);
        labels.push_back(get_label(machine.get_accelerator(gpu).get_info()));
    }
    const int max_count =
        std::min(config.max_peer_count.value_or(max_workers), static_cast<int>(peers.size()));
    if (const int min_count = config.min_peer_count; min_count > max_count)
        throw Error(ErrorCode::bad_input,
                    fmt::format("the minimum peer count {} exceeds the maximum of {}", min_count, max_count),
                    "lower the minimum");

    Matrix matrix({}, labels);
    for (int size = config.min_peer_count; size <= max_count; ++size) {
        std::vector<bool> is_selected(static_cast<std::size_t>(size), true);
        is_selected.resize(peers.size());
        do {
            Test test;
            std::vector<int> gpus;
            std::vector<Matrix::CellIndex> cell_indices;
            for (std::size_t peer_index = 0; peer_index < peers.size(); ++peer_index) {
                if (!is_selected[peer_index]) continue;
                test.transfers.push_back(
                    make_peer_transfer(gpus.emplace_back(peers[peer_index]), options, config));
                cell_indices.push_back({matrix.get_row_labels().size(), peer_index});
            }
            matrix.add_row(fmt::format("{}", fmt::join(gpus, "+")));
            assign_default_workers(test, machine);
            matrix.add_test_per_transfer(std::move(test), cell_indices);
        } while (std::ranges::next_permutation(is_selected | std::views::reverse).found);
    }
    return matrix;
}

FanOutConfig make_remote_write_config(const TransferOptions& options) {
    return options.is_remote_read ? FanOutConfig{.source = get_gpu_memory_kind(options)}
                                  : FanOutConfig{.destination = get_gpu_memory_kind(options)};
}

FanOutConfig make_parallel_copy_config(const TransferOptions& options) {
    return {.source = get_gpu_memory_kind(options), .destination = get_gpu_memory_kind(options)};
}

}  // namespace ferry::presets
