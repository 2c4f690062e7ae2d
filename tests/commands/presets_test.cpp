#include "commands/presets/presets.h"

#include <set>

#include "commands/presets/sweep.h"
#include "measure/buffer_pool.h"
#include "plan/format.h"
#include "report/keys.h"
#include "support/errors.h"
#include "support/machines.h"
#include "support/property.h"

namespace ferry::test {
namespace {

using namespace presets;

Report run_simulated_preset(PresetOptions options, const char* machine_name) {
    options.sizes = {16_KiB};
    options.measurement = make_fast_options();
    return run_preset(make_simulated_machine(machine_name), options, {});
}

TEST(Presets, VerifiesEveryRowOnEightGpus) {
    const std::array expected_row_counts{190, 56, 20, 30, 0, 12, 448, 448};
    for (const auto& [id, name] : preset_names.entries) {
        const Report report =
            run_simulated_preset({.id = id, .max_worker_count = 2, .max_test_count = 30}, "node8");
        EXPECT_NE(report.verdict(), Verdict::fail) << name;
        if (id != PresetId::rsweep) {
            EXPECT_EQ(std::ssize(report.tables[0].rows), expected_row_counts.at(static_cast<std::size_t>(id)))
                << name;
        }
        for (const Record& row : report.tables[0].rows)
            ASSERT_TRUE(row.get(keys::verified)) << name << row.get(keys::reason);
    }
}

TEST(Presets, ReportsOmittedTransfersOnOneGpu) {
    for (const auto& [id, name] : preset_names.entries) {
        const Report report =
            run_simulated_preset({.id = id, .max_worker_count = 2, .max_test_count = 3}, "node1");
        EXPECT_TRUE(report.has(Status::ok) && !report.has(Status::skipped)) << name;
        EXPECT_THAT(report.findings.back().evidence, HasSubstr("with one GPU")) << name;
    }
}

TEST(Presets, SharesAllToAllSourceOnlyAcrossLink) {
    const auto get_first_gpu_requirement = [](const Machine& machine, AllToAllConfig config) {
        Matrix matrix = make_all_to_all_matrix(machine, {}, config);
        matrix.prepare_tests(machine, 1_MiB);
        return compute_layout(matrix.get_tests().at(0), {}).requirements.at({MemoryKind::device, 0});
    };
    EXPECT_EQ(get_first_gpu_requirement(make_simulated_machine("node8"), {}), 1_MiB + 7_MiB);
    EXPECT_EQ(get_first_gpu_requirement(make_simulated_machine("node8"), {.destination_count = 0}), 7_MiB);
    EXPECT_EQ(get_first_gpu_requirement(open_machine({.simulation = "node8", .gpus = {0, 0, 0}}), {}), 4_MiB);
}

TEST(Presets, ReportsLinkBandwidthForEachAllToAllEngine) {
    for (const AllToAllMode mode : {AllToAllMode::copy, AllToAllMode::read, AllToAllMode::write}) {
        const Table engines = run_simulated_preset({.id = PresetId::a2a, .mode = mode}, "node8").tables.at(1);
        ASSERT_EQ(engines.rows.size(), 8 + 1);
        // The simulated fabric has 382 GB/s, and each transfer has a launch overhead of 0.1 us.
        EXPECT_NEAR(engines.rows[0].get(keys::min_bytes_per_s).value_or(Bandwidth{}).bytes_per_second, 287e9,
                    1e9);
    }
}

TEST(Presets, OrdersSubsetsBySizeThenBitMask) {
    FanOutConfig config = make_parallel_copy_config({});
    config.local_gpu = 1;
    config.min_peer_count = 2;
    EXPECT_THAT(
        make_fan_out_matrix(open_machine({.simulation = "node8", .gpus = {0, 1, 2, 3, 4}}), {}, config)
            .get_row_labels(),
        ElementsAre("0+2", "0+3", "2+3", "0+4", "2+4", "3+4", "0+2+3", "0+2+4", "0+3+4", "2+3+4", "0+2+3+4"));
}

std::vector<std::string> generate_plan_lines(const Machine& machine, const SweepOptions& options,
                                             SweepOrder order, std::size_t max_line_count) {
    SweepGenerator sweep(machine, {}, options, order);
    std::vector<std::string> lines;
    for (auto test = sweep.generate_test(1_KiB); test && lines.size() < max_line_count;
         test = sweep.generate_test(1_KiB))
        lines.push_back(to_string(*test));
    return lines;
}

TEST(Sweep, GeneratesEachSubsetOnce) {
    // There are 9 transfers: 2 GPU engines with 2 sources and 2 destinations, and 1 host copy.
    const auto lines =
        generate_plan_lines(make_simulated_machine("node1"), {}, SweepOrder::smallest_first, 1000);
    EXPECT_EQ(lines.size(), 511);
    EXPECT_EQ(std::set(lines.begin(), lines.end()).size(), 511);
    EXPECT_EQ(lines.at(9), "-2 (C0->C0->C0 4 1024) (C0->D0->C0 4 1024)");
}

TEST(Sweep, SelectsOnlyFabricLinksWithHopLimit) {
    const auto lines = generate_plan_lines(
        open_machine({.simulation = "node8", .gpus = {0, 1}}),
        {.engines = {EngineKind::cpu, EngineKind::kernel}, .max_transfer_count = 1, .min_hop_count = 2},
        SweepOrder::smallest_first, 99);
    EXPECT_THAT(lines, ElementsAre("-1 (G1->G0->G1 4 1024)", "-1 (G0->G1->G0 4 1024)"));
}

TEST(Sweep, GeneratesRepeatableParsableTestsFromSeed) {
    const Machine machine = make_simulated_machine("node2");
    check_property([&] {
        const int min_transfer_count = generate_in_range(1, 6);
        const SweepOptions options{.sources = parse_memory_kinds("cgN"),
                                   .min_transfer_count = min_transfer_count,
                                   .max_transfer_count = generate_in_range(min_transfer_count, 9),
                                   .has_random_sizes = true,
                                   .seed = generate_in_range(0U, 1U << 30U)};
        const auto lines = generate_plan_lines(machine, options, SweepOrder::random, 3);
        RC_ASSERT(lines == generate_plan_lines(machine, options, SweepOrder::random, 3));
        const ferry::Test test = make_plan(machine, lines.at(2)).tests.at(0);
        RC_ASSERT(to_string(test) == lines[2]);
        RC_ASSERT(std::ssize(test.transfers) >= min_transfer_count &&
                  std::ssize(test.transfers) <= options.max_transfer_count);
    });
}

}  // namespace
}  // namespace ferry::test
