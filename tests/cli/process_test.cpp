// What the program does to its process: environment variables and exit handlers.

#include <fmt/format.h>

#include "support/errors.h"
#include "support/subprocess.h"
#include "support/temporary_directory.h"

namespace ferry::test {
namespace {

/// For LD_PRELOAD. Its exit handler prints the GPU queue variables, and a copy of 12340 bytes never returns.
constexpr const char* preload_source = R"(
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static const char* get_variable(const char* name) { return getenv(name) ? getenv(name) : "unset"; }
__attribute__((destructor)) static void print_variables(void) {
    dprintf(2, "exit handler: %s %s\n", get_variable("CUDA_DEVICE_MAX_CONNECTIONS"), get_variable("GPU_MAX_HW_QUEUES"));
}
void* memcpy(void* destination, const void* source, size_t size) {
    while (size == 12340) pause();
    return memmove(destination, source, size);
}
)";

class Process : public testing::Test {
protected:
    void SetUp() override {
        const std::string source = directory_.write_file("preload.c", preload_source);
        ASSERT_EQ(run_shell(fmt::format("cc -fno-builtin -shared -fPIC -o {0}.so {0}", source)).exit_status,
                  0);
    }

    [[nodiscard]] ProcessResult run_with_preload(const std::string& command) const {
        return run_shell(
            fmt::format("timeout -s KILL 60 env -u CUDA_DEVICE_MAX_CONNECTIONS -u GPU_MAX_HW_QUEUES "
                        "ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD={}/preload.c.so {}",
                        directory_.get_path().string(), command));
    }

private:
    TemporaryDirectory directory_;
};

TEST_F(Process, RaisesGpuQueueCountsOnlyAboveDefaults) {
    for (const auto& [command, expected] : std::vector<std::pair<std::string, std::string>>{
             {"ferry preset p2p", "unset unset"},
             {"ferry latency", "unset 5"},
             {"ferry preset p2p --gpus 0,0,0,0", "16 9"},
             {"ferry stream", "16 13"},
             {"ferry preset sweep --tests 1", "32 16"},
             {"CUDA_DEVICE_MAX_CONNECTIONS=2 GPU_MAX_HW_QUEUES=3 ferry stream", "2 3"}}) {
        EXPECT_THAT(run_with_preload(command + " --sim node1 --dry-run").standard_error,
                    testing::EndsWith("exit handler: " + expected + '\n'))
            << command;
    }
}

TEST_F(Process, SkipsExitHandlersOnlyAfterHang) {
    const std::string command = "ferry run -e '1 1 U0 C0 U0' --kernel memcpy --samples 1 ";
    EXPECT_THAT(run_with_preload(command + "-s 4K").standard_error, HasSubstr("exit handler"));
    const ProcessResult run = run_with_preload(command + "-s 12340 --timeout 100ms");
    EXPECT_EQ(run.exit_status, 1);
    EXPECT_THAT(run.standard_output, HasSubstr("1 timed out"));
    EXPECT_THAT(run.standard_error, Not(HasSubstr("exit handler")));
}

}  // namespace
}  // namespace ferry::test
