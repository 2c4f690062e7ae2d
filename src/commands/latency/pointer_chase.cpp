#include "commands/latency/pointer_chase.h"

#include <algorithm>
#include <bit>

#include "pattern/pointer_chase.h"
#include "plan/format.h"
#include "report/tables/latency.h"

namespace ferry {
namespace {

/// Returns a power of two of at least 4 times the cache size, if free memory allows.
Bytes choose_chain_size(const DeviceInfo& reader, Device& owner) {
    const bool is_cached = reader.kind == DeviceKind::node || owner.get_info().kind != DeviceKind::node;
    const Bytes preferred_size =
        is_cached ? std::max(reader.cache_size, owner.get_info().cache_size) * 4 : Bytes{};
    const Bytes size{std::bit_ceil(std::clamp(preferred_size, 2_MiB, 4_GiB).count)};
    try {
        return std::min(size, Bytes{std::bit_floor(std::max(2_MiB, owner.get_free_memory() / 4).count)});
    } catch (const Error&) {
        // The runner gets the same error, and reports it in the rows of this device.
        return size;
    }
}

std::vector<Test> make_chase_tests(const Machine& machine, const Device* node, const Device* gpu) {
    std::vector<Test> tests;
    const auto add_test = [&](const DeviceInfo& reader, Memory memory) {
        const bool is_cpu = reader.kind == DeviceKind::node;
        Transfer chase{.sources = {memory},
                       .engine = {is_cpu ? EngineKind::cpu : EngineKind::kernel, reader.index},
                       .workers = is_cpu ? 1 : reader.processor_count,
                       .access = Access::chase_scattered};
        if (!machine.check_support(chase)) return;
        chase.bytes = choose_chain_size(reader, machine.resolve_device(memory));
        tests.push_back({{chase}});
    };
    for (int index = 0; node != nullptr && index < machine.get_node_count(); ++index)
        add_test(node->get_info(), {MemoryKind::pageable, index});
    if (gpu == nullptr) return tests;
    add_test(gpu->get_info(), machine.get_nearest_memory(gpu->get_info().index));
    for (int index = 0; index < machine.get_accelerator_count(); ++index)
        add_test(gpu->get_info(), {MemoryKind::device, index});
    add_test(gpu->get_info(), {MemoryKind::managed, gpu->get_info().index});
    return tests;
}

}  // namespace

Table measure_pointer_chases(Runner& runner, const Device* node, const Device* gpu) {
    Table table = make_table(
        tables::chases, {{.title = "Pointer chase",
                          .keys = {keys::device, keys::memory, keys::bytes, keys::load_s, keys::placement}}});
    runner.run_tests(make_chase_tests(runner.get_machine(), node, gpu), [&](const TestResult& test) {
        const TransferResult& result = test.transfers.front();
        const Transfer& chase = result.transfer;
        Record& row = table.rows.emplace_back();
        row.set(keys::device, get_label(runner.get_machine().resolve_device(chase.engine).get_info()))
            .set(keys::memory, to_string(chase.sources))
            .set(keys::label, "chase " + format_route(chase))
            .set(keys::bytes, chase.bytes)
            .set(keys::status, result.status)
            .set(keys::verified, result.is_verified)
            .set(keys::in_cache, result.is_in_cache)
            .set(keys::aliased, result.is_aliased);
        if (!result.is_ok()) return void(set_case_status(row, result.get_case_status()));
        row.set(keys::load_s, Seconds{result.time.median} / PointerChase(chase.bytes).get_load_count())
            .set(keys::relative_mad, result.time.relative_mad)
            .set(keys::noisy, result.time.is_noisy())
            .set(keys::placement, result.placement.description);
    });
    return table;
}

}  // namespace ferry
