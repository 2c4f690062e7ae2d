#include "plan/validate.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "core/strings.h"
#include "plan/format.h"

namespace ferry {
namespace {

int count_devices(DeviceKind kind, const Machine& machine) {
    return static_cast<int>(machine.resolve_devices(kind).size());
}

template <typename Operand>
void check_device_exists(const Operand& operand, const Machine& machine) {
    const DeviceKind kind = device_kind(operand.kind);
    const int count = count_devices(kind, machine);
    if (operand.index >= 0 && operand.index < count) return;
    const std::string available =
        format_count(static_cast<std::size_t>(count), kind == DeviceKind::gpu ? "GPU" : "NUMA node");
    const std::string valid =
        count == 0 ? "" : ": use index 0" + (count == 1 ? "" : fmt::format(" to {}", count - 1));
    throw ParseError(
        operand.column,
        fmt::format("{} names {}, which does not exist", to_string(operand), get_label(kind, operand.index)),
        count == 0 && kind == DeviceKind::gpu ? machine.get_no_gpu_hint()
                                              : fmt::format("this machine has {}{}", available, valid));
}

/// Returns the first wildcard index of `transfer`, or null, and the number of values that it stands for.
std::pair<int*, int> find_first_wildcard(Transfer& transfer, const Machine& machine) {
    std::pair<int*, int> slot;
    const auto visit_operand = [&](auto& operand) {
        if (slot.first == nullptr && operand.index == wildcard)
            slot = {&operand.index, count_devices(device_kind(operand.kind), machine)};
    };
    std::ranges::for_each(transfer.sources, visit_operand);
    visit_operand(transfer.engine);
    std::ranges::for_each(transfer.destinations, visit_operand);
    EngineId& engine = transfer.engine;
    if (slot.first != nullptr || !engine.queue || *engine.queue != wildcard) return slot;
    check_device_exists(engine, machine);
    const DeviceInfo& device = machine.resolve_device(engine).get_info();
    return {&*engine.queue, engine.kind == EngineKind::dma ? device.dma_engine_count : device.chiplet_count};
}

void expand_wildcards(Transfer transfer, const Machine& machine, std::vector<Transfer>& expanded) {
    const auto [index, value_count] = find_first_wildcard(transfer, machine);
    if (index == nullptr) {
        check_test_size(expanded.size() + 1, max_transfers_per_test, transfer.engine.column);
        expanded.push_back(std::move(transfer));
        return;
    }
    // If there is no such device, index 0 produces the error that reports it.
    for (*index = 0; *index < std::max(1, value_count); ++*index)
        expand_wildcards(transfer, machine, expanded);
}

}  // namespace

Error ParseError::with_location(const std::string& source_name, int line) const {
    if (line == 0) return {code(), what(), remedy()};
    return at(fmt::format("{}:{}:{}", escape_control_characters(source_name), line, column_));
}

void check_word_multiple(Bytes size) {
    if (size == round_down(size, word_size)) return;
    throw Error(ErrorCode::bad_input, fmt::format("{} bytes is not a multiple of 4", size.count),
                fmt::format("transfers move 4-byte words: use {}", round_up(size, word_size).count));
}

void check_plan_size(std::size_t transfer_count) {
    if (transfer_count <= max_transfers_per_plan) return;
    throw ParseError(1, fmt::format("the plan has more than {} transfers", max_transfers_per_plan),
                     "split the plan, or sweep fewer sizes");
}

void check_test_size(std::size_t transfer_count, std::size_t capacity, int column) {
    if (transfer_count <= capacity) return;
    throw ParseError(column, fmt::format("the test has more than {} transfers", max_transfers_per_test),
                     "each wildcard or list multiplies the count; name fewer devices");
}

void check_operand_counts(const Transfer& transfer) {
    for (const auto* side : {&transfer.sources, &transfer.destinations}) {
        if (side->size() <= max_buffers_per_side) continue;
        const std::string side_name = side == &transfer.sources ? "sources" : "destinations";
        throw ParseError((*side)[max_buffers_per_side].column, "the transfer has too many " + side_name,
                         fmt::format("the limit is {}", max_buffers_per_side));
    }
}

void validate_transfer(const Transfer& transfer, int workers_column) {
    const EngineId& engine = transfer.engine;
    if (transfer.sources.empty() && transfer.destinations.empty()) {
        throw ParseError(engine.column, "the transfer has neither source nor destination",
                         "name memory other than N on at least one side");
    }
    check_operand_counts(transfer);
    if (engine.kind == EngineKind::dma &&
        (transfer.sources.size() != 1 || transfer.destinations.size() != 1)) {
        throw ParseError(
            engine.column,
            fmt::format("DMA copies one source to one destination, but the transfer has {} and {}",
                        format_count(transfer.sources.size(), "source"),
                        format_count(transfer.destinations.size(), "destination")),
            fmt::format("use the kernel engine G{} to sum, to fan out, or only to read or write",
                        engine.index));
    }
    if (engine.queue > max_dma_queue) {
        throw ParseError(engine.column, fmt::format("the queue in {} is out of range", to_string(engine)),
                         fmt::format("expected 0 to {}", max_dma_queue));
    }
    if (transfer.workers == 0 && engine.kind == EngineKind::cpu) {
        throw ParseError(workers_column, fmt::format("{} has zero workers", to_string(engine)),
                         "use at least 1 thread; only a GPU kernel can search for the best count");
    }
}

void bind_to_machine(Test& test, const Machine& machine) {
    for (Transfer& transfer : std::exchange(test.transfers, {}))
        expand_wildcards(std::move(transfer), machine, test.transfers);
    int thread_count = 0;
    for (Transfer& transfer : test.transfers) {
        validate_transfer(transfer, transfer.engine.column);
        for_each_memory(transfer, [&](Memory& memory) {
            check_device_exists(memory, machine);
            if (memory.kind != MemoryKind::pinned_near_gpu) return;
            memory = {MemoryKind::pinned, machine.get_nearest_memory(memory.index).index, memory.column};
            check_device_exists(memory, machine);
        });
        check_device_exists(transfer.engine, machine);
        if (transfer.engine.kind == EngineKind::cpu) thread_count += transfer.workers;
        if (thread_count > max_workers) {
            throw ParseError(transfer.engine.column,
                             fmt::format("the test needs too many threads: {}", thread_count),
                             fmt::format("the limit is {}", max_workers));
        }
    }
}

void bind_to_machine(Plan& plan, const Machine& machine) {
    std::size_t transfer_count = 0;
    for (Test& test : plan.tests) {
        try {
            bind_to_machine(test, machine);
            check_plan_size(transfer_count += test.transfers.size());
        } catch (const ParseError& error) {
            throw error.with_location(plan.origin, test.line);
        }
    }
}

bool uses_gpus(const Transfer& transfer) {
    bool is_used = device_kind(transfer.engine.kind) == DeviceKind::gpu;
    for_each_memory(transfer,
                    [&](const Memory& memory) { is_used |= device_kind(memory.kind) == DeviceKind::gpu; });
    return is_used;
}

bool uses_gpus(const Plan& plan) {
    return std::ranges::any_of(plan.tests | std::views::transform(&Test::transfers) | std::views::join,
                               [](const Transfer& transfer) { return uses_gpus(transfer); });
}

int get_max_transfers_per_gpu(const Plan& plan) {
    int max_count = 0;
    for (const Test& test : plan.tests) {
        std::map<int, int> per_gpu;
        for (const Transfer& transfer : test.transfers) {
            if (transfer.engine.kind == EngineKind::cpu) continue;
            bool has_wildcard = transfer.engine.queue == wildcard;
            for_each_memory(transfer,
                            [&](const Memory& memory) { has_wildcard |= memory.index == wildcard; });
            max_count = std::max(max_count, has_wildcard ? static_cast<int>(max_transfers_per_test)
                                                         : ++per_gpu[transfer.engine.index]);
        }
    }
    return max_count;
}

}  // namespace ferry
