#include "support/errors.h"
#include "support/machines.h"
#include "support/test_backend.h"

namespace ferry::test {
namespace {

TEST(Machine, RunsPlanOnGpuOrCardOfOneMachineByAcceleratorKind) {
    Machine machine = make_simulated_machine("node1");
    add_test_device(machine, DeviceKind::card);
    for (const auto& [kind, label, kernel] :
         {std::tuple{DeviceKind::gpu, "GPU 0", "simulated"}, {DeviceKind::card, "card 0", "dma"}}) {
        machine.accelerator_kind = kind;
        const TransferResult result = run_plan_text(machine, "1 1 C0 D0 G0").at(0).transfers.at(0);
        EXPECT_TRUE(result.is_verified) << result.reason;
        EXPECT_EQ(result.variant.kernel, kernel);
        EXPECT_EQ(get_label(machine.resolve_device(result.transfer.engine).get_info()), label);
    }
}

TEST(Machine, OrdersDevicesByKindAndTruncatesOneKind) {
    Machine machine = make_simulated_machine("node2");
    add_test_device(machine, DeviceKind::card);
    add_test_device(machine, DeviceKind::opencl);
    machine.truncate_devices(DeviceKind::gpu, 1);
    const auto get_device_label = [](const auto& device) { return get_label(device->get_info()); };
    EXPECT_THAT(to_vector(machine.get_all_devices(), get_device_label),
                ElementsAre("node 0", "GPU 0", "OpenCL 0", "card 0"));
    EXPECT_EQ(machine.get_accelerator_count(), 1);
}

TEST(Machine, ReportsEngineLimitsBeforeAllocation) {
    const Machine machine = make_test_machine();
    // No host has 1 TiB free, so an allocation would be an error instead of a skipped transfer.
    const TransferResult result =
        run_plan_text(machine, "1 1 C0 D0 G0", {}, 1024_GiB, {.dry_run = true}).at(0).transfers.at(0);
    EXPECT_EQ(result.status, Status::skipped);
    EXPECT_EQ(result.reason, "the test engine copies at most 64 MiB");
    EXPECT_EQ(run_plan_text(machine, "1 1 C0 G0 G0").at(0).transfers.at(0).reason,
              "GPU 0 has no kernel engine");
}

TEST(Machine, ChecksEngineOptionsBeforeAllocation) {
    const Machine machine = open_host_machine();
    Transfer read{.sources = {{MemoryKind::pageable}}};
    EXPECT_TRUE(machine.check_support(read));
    EXPECT_EQ(machine.check_support(read, {}, {.kernel = "memcpy"}),
              std::unexpected("the memcpy kernel needs one source and one destination"));
    read.kernel = "cached";
    EXPECT_TRUE(machine.check_support(read, {}, {.kernel = "memcpy"}));
}

TEST(Machine, SelectsDeviceOrNamesMissingOne) {
    const Machine machine = make_simulated_machine("node8");
    const auto select_label = [&](const char* text) {
        return get_label(select_device(machine, parse_device_selector(text)).get_info());
    };
    EXPECT_EQ(select_label("host:1"), "node 1");
    EXPECT_EQ(select_label("gpu:7"), "GPU 7");
    EXPECT_EQ(machine.get_nearest_node(machine.get_accelerator(7)).get_info().index, 1);
    EXPECT_EQ(capture_error_message([&] { select_label("gpu:8"); }),
              "option 'device': there is no GPU 8; the last is GPU 7");
    EXPECT_EQ(capture_error_message([&] { select_label("opencl"); }),
              "a simulated machine has no OpenCL device");
}

TEST(NumaNode, StartsEachTimedPassOnlyAfterAllThreadsFinishedPreviousOne) {
    const Machine machine = open_host_machine();
    std::atomic<int> call_count{0};
    std::vector<std::vector<int>> passes_by_rank(3);
    const std::vector<double> times = machine.get_node(0).time_parallel(3, 4, [&](std::size_t rank) {
        if (rank == 1) std::this_thread::sleep_for(Seconds{0.002});
        passes_by_rank[rank].push_back(call_count++ / 3);
    });
    EXPECT_THAT(passes_by_rank, testing::Each(ElementsAre(0, 1, 2, 3)));
    EXPECT_THAT(times, AllOf(testing::SizeIs(4), testing::Each(testing::Ge(0.002))));
}

TEST(ThreadGroup, ReservesLowestFreeCpusAndReleasesThem) {
    const auto pool = std::make_shared<ThreadPool>(std::vector{4, 5, 6}, [](int /*cpu*/) {});
    auto first = std::make_unique<ThreadGroup>(pool, 1);
    const ThreadGroup second(pool, 1);
    EXPECT_EQ(second.get_cpu(0), 5);
    EXPECT_EQ(ThreadGroup(pool, 1, false).get_cpu(0), 4);
    EXPECT_EQ(ThreadGroup(pool, 1).get_cpu(0), 6);
    first.reset();
    EXPECT_EQ(ThreadGroup(pool, 1).get_cpu(0), 4);
}

}  // namespace
}  // namespace ferry::test
