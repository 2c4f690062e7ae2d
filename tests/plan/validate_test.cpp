#include "plan/validate.h"

#include <array>

#include "plan/format.h"
#include "plan/oversubscription.h"
#include "plan/parse.h"
#include "plan/sizes.h"
#include "support/errors.h"
#include "support/machines.h"
#include "support/test_backend.h"

namespace ferry::test {
namespace {

TEST(Sizes, ParsesListsAndRanges) {
    EXPECT_THAT(parse_sizes("4K, 1M", 1), ElementsAre(4_KiB, 1_MiB));
    EXPECT_THAT(parse_sizes("4K..20K", 1), ElementsAre(4_KiB, 8_KiB, 16_KiB, 20_KiB));
    EXPECT_THAT(parse_sizes("4K..16K", 2), ElementsAre(4_KiB, 6_KiB, 8_KiB, 12_KiB, 16_KiB));
    EXPECT_EQ(parse_sizes("0", 1).size(), 20);
    EXPECT_THAT(capture_error_message([] { parse_sizes("1M..1K", 1); }), HasSubstr("is empty"));
}

TEST(Sizes, SweepsOnlyTestsWithUnsizedTransfers) {
    Plan plan = parse_plan("-2 (C0 C0 C0 1 0) (C0 C0 C0 1 8)\n-1 (C0 C0 C0 1 12)", "");
    apply_sizes(plan, std::array{1_KiB, 2_KiB});
    ASSERT_EQ(plan.tests.size(), 3);
    EXPECT_EQ(to_string(plan.tests[1]), "-2 (C0->C0->C0 1 2048) (C0->C0->C0 1 8)");
    EXPECT_EQ(to_string(plan.tests[2]), "-1 (C0->C0->C0 1 12)");
}

TEST(Bind, ReportsLocationAndValidIndicesForUnknownDevice) {
    const Machine machine = make_simulated_machine("node8");
    EXPECT_EQ(capture_error_message([&] { make_plan(machine, "1 1 C0 C0 C0\n1 4 (G0->G0->G1G8)"); }),
              "plan:2:16: G8 names GPU 8, which does not exist; this machine has 8 GPUs: use index 0 to 7");
    EXPECT_THAT(capture_error_message([&] { make_plan(machine, "1 1 C0 C2 C0"); }),
                HasSubstr("2 NUMA nodes"));
}

TEST(Bind, ResolvesNearestMemoryToNumaNodeOfGpu) {
    EXPECT_EQ(
        format_route(make_plan(make_simulated_machine("node8"), "1 1 P0P7 G7 G7").tests[0].transfers[0]),
        "C0C1->G7->G7");
}

std::vector<Finding> find_oversubscriptions(const Machine& machine, const std::string& text) {
    OversubscriptionChecker checker;
    for (std::size_t test_number = 0; const Test& test : make_plan(machine, text).tests)
        checker.add_test(test, ++test_number, machine);
    return checker.get_findings();
}

TEST(Oversubscription, WarnsOncePerEngine) {
    const Machine machine = make_simulated_machine("node8");
    EXPECT_TRUE(
        find_oversubscriptions(machine, "2 64 (G0 G0 G1) (G0 G0 G2)\n2 128 (G0 G0 G0) (G1 G1 G1)").empty());
    const auto findings =
        find_oversubscriptions(machine, "1 1 G0 G0 G0\n2 65 (G0 G0 G1) (G0 G0 G2)\n1 200 G0 G0 G0");
    ASSERT_EQ(findings.size(), 1);
    EXPECT_EQ(findings[0].evidence, "test 2 (and 1 more) requests 130 workers of 128 SMs");
    EXPECT_EQ(find_oversubscriptions(machine, "2 1 (G0 D0.1 G1) (G0 D0.1 G2)").size(), 1);
}

TEST(Oversubscription, WarnsIfTransfersOfBothEnginesExceedHardwareQueues) {
    Machine machine = open_host_machine();
    const DeviceInfo gpu{
        .kind = DeviceKind::gpu, .processor_count = 8, .dma_engine_count = 2, .hardware_queue_count = 2};
    machine.add_device(std::make_shared<TestDevice>(gpu, machine.session));
    EXPECT_TRUE(find_oversubscriptions(machine, "3 1 (C0 C0 C0) (G0 G0 G0) (G0 D0 G0)").empty());
    const auto findings = find_oversubscriptions(machine, "3 1 (G0 G0 G0) (G0 G0 G0) (G0 D0 G0)");
    ASSERT_EQ(findings.size(), 1);
    EXPECT_THAT(findings[0].evidence, HasSubstr("3 concurrent transfers on 2 hardware queues"));
}

TEST(Oversubscription, SumsWorkersOfAliases) {
    const Machine machine = open_machine({.simulation = "node1", .gpus = {0, 0}});
    EXPECT_EQ(find_oversubscriptions(machine, "2 128 (G0 G0 G0) (G1 G1 G1)").size(), 1);
}

}  // namespace
}  // namespace ferry::test
