// The timing loop and the buffer pool, on a node with predefined times, which records its allocations.

#include <functional>
#include <stop_token>

#include "support/errors.h"
#include "support/machines.h"

namespace ferry::test {
namespace {

/// Returns the seconds of one pass, given the indices of the variant and the round.
using TimingFunction = std::function<double(std::size_t variant_index, int round)>;

class FakeJob final : public Job {
public:
    explicit FakeJob(TimingFunction timing) : timing_(std::move(timing)) {}

    [[nodiscard]] std::vector<KernelVariant> get_variants() const override {
        return {{"first"}, {"second"}, {"third"}};
    }
    [[nodiscard]] int get_max_pass_count() const override { return 500; }
    void enqueue_passes(const std::shared_ptr<StartBarrier>& /*barrier*/, std::size_t variant_index,
                        int pass_count) override {
        time_ = Seconds{pass_count * timing_(variant_index, round_++)};
    }
    bool wait_until(Clock::time_point /*deadline*/) override { return true; }
    JobResult get_result() override { return {.interval = {{}, time_}}; }

private:
    TimingFunction timing_;
    int round_ = 0;
    Seconds time_{};
};

class FakeNode final : public NumaNode, private Engine {
public:
    explicit FakeNode(const std::shared_ptr<SessionState>& session)
        : NumaNode({.processor_count = 1}, session) {}

    [[nodiscard]] std::string get_memory_pool_name() const override { return "test memory"; }
    Bytes get_free_memory() override { return 1_GiB; }
    std::unique_ptr<Buffer> allocate_buffer(MemoryKind /*kind*/, Bytes size) override {
        allocations.push_back(size);
        return host_.get_node(0).allocate_buffer(MemoryKind::pageable, size);
    }
    Engine* find_engine(EngineKind /*kind*/) override { return this; }
    [[nodiscard]] const std::shared_ptr<ThreadPool>& get_thread_pool() const override {
        return host_.get_node(0).get_thread_pool();
    }
    void copy_words(std::uint32_t* destination, const std::uint32_t* source, std::uint64_t word_count,
                    bool is_streaming) const override {
        host_.get_node(0).copy_words(destination, source, word_count, is_streaming);
    }
    void set_pinned_allocator(const PinnedAllocator& /*allocator*/) override {}

    TimingFunction timing = [](std::size_t /*variant_index*/, int /*round*/) { return 0.01; };
    std::vector<Bytes> allocations;

private:
    [[nodiscard]] SupportResult check_support(const TransferSpec& /*spec*/) const override { return {}; }
    std::unique_ptr<Job> prepare_job(const TransferRequest& /*request*/) override {
        return std::make_unique<FakeJob>(timing);
    }

    Machine host_ = open_host_machine();
};

class TestExecutorTest : public testing::Test {
protected:
    TestExecutorTest() {
        auto owned = std::make_shared<FakeNode>(machine.session);
        node = owned.get();
        machine.add_device(std::move(owned));
        options.verify = VerifyMode::off;
        options.sampling.budget = Seconds{100};
    }

    TransferResult measure_with(TimingFunction timing) {
        node->timing = std::move(timing);
        return run_plan_text(machine, "1 1 U0 C0 U0", options, 4_KiB).at(0).transfers.at(0);
    }

    Machine machine;
    FakeNode* node;
    MeasurementOptions options;
};

TEST_F(TestExecutorTest, CollectsThreeWarmSamplesForStableTimes) {
    const TransferResult result =
        measure_with([](std::size_t /*variant_index*/, int round) { return round == 0 ? 0.015 : 0.01; });
    EXPECT_EQ(result.time.count, 3);
    EXPECT_EQ(result.time.max, 0.01);
}

TEST_F(TestExecutorTest, SelectsFastestVariant) {
    const TransferResult result = measure_with(
        [](std::size_t variant_index, int /*round*/) { return variant_index == 1 ? 0.002 : 0.003; });
    EXPECT_EQ(result.variant.kernel, "second");
    EXPECT_EQ(result.time.median, 0.002);
}

TEST_F(TestExecutorTest, RepeatsShortTransfersUpToEngineLimit) {
    const TransferResult result =
        measure_with([](std::size_t /*variant_index*/, int /*round*/) { return 1e-5; });
    EXPECT_GE(result.pass_count, 100);
    EXPECT_DOUBLE_EQ(result.time.median, 1e-5);
    EXPECT_EQ(measure_with([](std::size_t /*variant_index*/, int /*round*/) { return 1e-8; }).pass_count,
              500);
}

TEST_F(TestExecutorTest, CollectsMoreSamplesOrFlagsNoiseForUnstableTimes) {
    const auto unstable_timing = [](std::size_t /*variant_index*/, int round) {
        return 0.01 * (1 + 0.04 * (round % 5));
    };
    const TransferResult long_run = measure_with(unstable_timing);
    EXPECT_GT(long_run.time.count, 10);
    EXPECT_FALSE(long_run.time.is_noisy());
    options.sampling.budget = Seconds{0};
    EXPECT_TRUE(measure_with(unstable_timing).time.is_noisy());
}

TEST_F(TestExecutorTest, HonorsFixedCounts) {
    options.sampling = {.sample_count = 7, .pass_count = 5, .warmup_count = 20};
    const TransferResult result =
        measure_with([](std::size_t /*variant_index*/, int round) { return round < 20 ? 0.02 : 0.01; });
    EXPECT_EQ(result.time.count, 7);
    EXPECT_EQ(result.pass_count, 5);
    EXPECT_DOUBLE_EQ(result.time.max, 0.01);
}

TEST_F(TestExecutorTest, RepeatsSampleInterruptedBySuspension) {
    options.sampling = {.sample_count = 20, .pass_count = 1};
    const TransferResult result = measure_with([&](std::size_t /*variant_index*/, int round) {
        if (round != 15) return 0.01;
        machine.session->record_suspension();
        return 34.0;
    });
    EXPECT_EQ(result.time.count, 20);
    EXPECT_EQ(result.time.max, 0.01);
}

TEST_F(TestExecutorTest, StopTokenEndsRunAfterCurrentSample) {
    options.sampling = {.duration = Seconds{1e6}, .pass_count = 1};
    std::stop_source stop;
    int round_count = 0;
    node->timing = [&](std::size_t /*variant_index*/, int round) {
        round_count = round + 1;
        if (round_count == 50) stop.request_stop();
        return 0.01;
    };
    EXPECT_TRUE(
        run_plan_text(machine, "1 1 U0 C0 U0", options, 4_KiB, {.stop_token = stop.get_token()}).empty());
    EXPECT_EQ(round_count, 50);
}

TEST_F(TestExecutorTest, ReportsCorruptIfEngineCopiesNothing) {
    options.verify = VerifyMode::each;
    EXPECT_EQ(measure_with(node->timing).status, Status::corrupt);
}

TEST_F(TestExecutorTest, ReportsErrorForZeroTime) {
    EXPECT_EQ(measure_with([](std::size_t /*variant_index*/, int /*round*/) { return 0.0; }).status,
              Status::error);
}

TEST_F(TestExecutorTest, AllocatesEachBufferOnceForSizeSweep) {
    run_plan_text(machine, "-1 U0 C0 U0 1 1M\n-1 U0 C0 C0 1 4M\n-1 U0 C0 U0 1 8M", options);
    EXPECT_THAT(node->allocations, ElementsAre(16_MiB, 4_MiB));
}

TEST_F(TestExecutorTest, ReallocatesBuffersThatExceedBudgetTogether) {
    run_plan_text(machine, "1 1 U0 C0 N0\n1 1 C0 C0 N0\n1 1 U0 C0 N0", options, 40_MiB);
    EXPECT_THAT(node->allocations, ElementsAre(40_MiB, 40_MiB, 40_MiB));
}

TEST_F(TestExecutorTest, AllocatesNothingIfPlanExceedsFreeMemory) {
    EXPECT_THAT(
        capture_error_message([&] { run_plan_text(machine, "1 1 U0 C0 U0\n-1 U0 C0 C0 1 600M", options); }),
        StartsWith("the test on line 2 needs 1.172 GiB of test memory, but 1 GiB is free"));
    EXPECT_TRUE(node->allocations.empty());
}

}  // namespace
}  // namespace ferry::test
