#include "support/errors.h"
#include "support/machines.h"

namespace ferry::test {
namespace {

int find_worker_count(const char* line, WorkerCountRange range = {}) {
    MeasurementOptions options = make_fast_options();
    options.worker_count_range = range;
    return run_plan_text(make_simulated_machine("node8"), line, options, 64_KiB)
        .at(0)
        .transfers.at(0)
        .transfer.workers;
}

// A simulated SM moves 50 GB/s, and the fabric 382.
TEST(WorkerCountSearch, FindsMinCountThatSaturatesLink) { EXPECT_EQ(find_worker_count("1 0 G0 G0 G1"), 8); }

TEST(WorkerCountSearch, HonorsRangeAndSmsOfOtherTransfers) {
    EXPECT_EQ(find_worker_count("1 0 G0 G0 G1", {.min = 2, .max = 5}), 5);
    EXPECT_EQ(find_worker_count("1 0 G0 G0 G1", {.min = 20}), 20);
    EXPECT_EQ(find_worker_count("-2 (G0 G0 G1 0 0) (G0 G0 N0 125 0)"), 3);
}

TEST(FillWords, NanIsCopiedButNotSummed) {
    MeasurementOptions options = make_fast_options();
    options.fill_words = {0xFFFFFFFF, 0x40490FDB};
    const auto results = run_plan_text(get_real_machine(), "1 2 U0 C0 U0\n1 2 U0U0 C0 U0", options);
    EXPECT_TRUE(results.at(0).transfers[0].is_verified);
    EXPECT_THAT(results.at(1).transfers[0].reason, HasSubstr("is a NaN"));
}

}  // namespace
}  // namespace ferry::test
