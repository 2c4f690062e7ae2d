#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "ferry/units.h"
#include "support/errors.h"
#include "support/subprocess.h"
#include "support/temporary_directory.h"

namespace ferry::test {
namespace {

TEST(RunVerification, ReportsVerifiedBytesForOnceAndOff) {
    for (const auto& [mode, verified_bytes, summary] :
         {std::tuple("once", 4096, "with only the last pass verified"), {"off", 0, "but not verified"}}) {
        const auto report = nlohmann::json::parse(
            run_shell(
                fmt::format("ferry run -e '1 1 U0 C0 U0' -s 4K --samples 3 --format json --verify {}", mode))
                .standard_output);
        EXPECT_EQ(report["tables"][0]["rows"][0]["verified_bytes"], verified_bytes);
        EXPECT_GE(report["tables"][0]["rows"][0]["moved_bytes"], 4 * 4096);
        EXPECT_THAT(report["summary"].get<std::string>(), HasSubstr(summary));
    }
}

/// For LD_PRELOAD. Of the copies of COPY_SIZE bytes, it corrupts number FIRST_BAD and every PERIOD-th after
/// it.
constexpr const char* corrupting_memcpy_source = R"(
#include <stdlib.h>
#include <string.h>
static size_t copy_size, first_bad, period, copy_count;
__attribute__((constructor)) static void read_environment(void) {
    copy_size = atol(getenv("COPY_SIZE"));
    first_bad = atol(getenv("FIRST_BAD"));
    period = atol(getenv("PERIOD"));
}
void* memcpy(void* destination, const void* source, size_t size) {
    memmove(destination, source, size);
    if (size > 0 && size == copy_size && ++copy_count >= first_bad && (copy_count - first_bad) % period == 0)
        ((unsigned char*)destination)[size - 4] ^= 1;
    return destination;
}
)";

TEST(RunVerification, DetectsSingleCorruptedCpuCopy) {
    const TemporaryDirectory directory;
    const std::string library = directory.get_path() / "corrupting.so";
    ASSERT_EQ(run_shell(fmt::format("cc -fno-builtin -shared -fPIC -o {} {}", library,
                                    directory.write_file("corrupting.c", corrupting_memcpy_source)))
                  .exit_status,
              0);
    struct Case {
        Bytes size;
        int first_bad;
        int period;
        const char* options;
    };
    constexpr int only_once = 1'000'000'000;
    for (const Case& test_case :
         {Case{4_KiB, 1, only_once, ""}, Case{64_MiB, 1, only_once, ""},
          Case{4_KiB, 997, 997, "--passes 2000"}, Case{64_KiB, 50, only_once, "--passes 1 --warmups 100"},
          Case{1_MiB, 2, only_once, ""}, Case{1_MiB, 3, only_once, ""},
          Case{1_MiB, 37, only_once, "--passes 20"}}) {
        const ProcessResult run = run_shell(fmt::format(
            "ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD={0} COPY_SIZE={1} FIRST_BAD={2} PERIOD={3} "
            "ferry run -e '1 1 U0 C0 U0' --kernel memcpy -s {1} {4} --format json",
            library, test_case.size.count, test_case.first_bad, test_case.period, test_case.options));
        SCOPED_TRACE(fmt::format("copy {} of {} bytes", test_case.first_bad, test_case.size.count));
        EXPECT_EQ(run.exit_status, 1);
        const auto row = nlohmann::json::parse(run.standard_output)["tables"][0]["rows"][0];
        EXPECT_EQ(row["status"], "corrupt");
        EXPECT_EQ(row["bad_offset"], test_case.size.count - 4);
    }
}

}  // namespace
}  // namespace ferry::test
