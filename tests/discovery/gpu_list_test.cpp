#include "backends/device_selector.h"
#include "support/errors.h"

namespace ferry::test {
namespace {

std::vector<int> resolve_list(const char* text) {
    const std::vector<GpuIdentity> gpus{{"0000:10:00.0", "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6"},
                                        {"0000:ca:00.0", "GPU-89ab0000-1111-2222-3333-444444444444"}};
    return resolve_gpus(parse_gpu_list(text), gpus);
}

TEST(GpuList, AcceptsRangesAddressesAndUuids) {
    EXPECT_THAT(resolve_list("0-2, 5"), ElementsAre(0, 1, 2, 5));
    EXPECT_THAT(resolve_list("1..3"), ElementsAre(1, 2, 3));
    EXPECT_THAT(resolve_list("CA:00.0,0000:10:00.0,00000000:CA:00.0"), ElementsAre(1, 0, 1));
    EXPECT_THAT(resolve_list("GPU-89AB,8932f937-d72c-4106-c12f-20bd9faed9f6"), ElementsAre(1, 0));
}

TEST(GpuList, RejectsInvalidAmbiguousAndUnknownItems) {
    for (const char* text : {"", "0,", "-1", "3-1", "0-", "GPU-", "all"})
        EXPECT_THAT(capture_error_message([&] { resolve_list(text); }), HasSubstr("is not a list of GPUs"))
            << text;
    EXPECT_THAT(capture_error_message([] { resolve_list("0-64"); }), HasSubstr("more than 64 GPUs"));
    EXPECT_THAT(capture_error_message([] { resolve_list("GPU-89"); }), HasSubstr("matches 2 GPUs"));
    EXPECT_THAT(capture_error_message([] { resolve_list("41:00.0"); }), HasSubstr("matches 0 GPUs"));
}

}  // namespace
}  // namespace ferry::test
