#include <csignal>
#include <nlohmann/json.hpp>

#include "support/errors.h"
#include "support/subprocess.h"
#include "support/temporary_directory.h"

namespace ferry::test {
namespace {

using Json = nlohmann::json;

/// Runs `script` in `directory`. It may call `wait_for_text TEXT FILE`, which times out after 60 s.
ProcessResult run_polling_script(const TemporaryDirectory& directory, const std::string& script) {
    return run_shell("cd " + directory.get_path().string() + R"(
        wait_for_text() { for attempt in $(seq 1200); do grep -qs "$1" "$2" && return; sleep 0.05; done; }
        )" + script);
}

Json parse_first_row(const ProcessResult& run) {
    return Json::parse(run.standard_output)["tables"][0]["rows"][0];
}

TEST(LatencyCli, WritesDocumentedKeysAndEverySample) {
    const TemporaryDirectory directory;
    const std::string command =
        "ferry latency --sim node1 --sizes 4096,100 --samples 200 --paths simulated-h2d --device gpu:0 "
        "--raw " +
        directory.write_file("raw.csv", "old");
    const ProcessResult run = run_shell(command + " --format json");
    ASSERT_EQ(run.exit_status, 0) << run.standard_error;
    for (const char* key : {"path", "bytes", "samples", "p50_ns", "p99_ns", "max_ns", "verified"})
        EXPECT_TRUE(parse_first_row(run).contains(key)) << key;
    EXPECT_FALSE(parse_first_row(run).contains("p999_ns"));
    const std::string raw = directory.read_file("raw.csv");
    EXPECT_EQ(std::ranges::count(raw, '\n'), 1 + 2 * 200);
    EXPECT_THAT(
        raw, AllOf(HasSubstr("\nGPU 0,node 0,simulated-h2d,4096,false,200,"), testing::EndsWith(",true\n")));

    const ProcessResult failed = run_shell(command + " --fault flip --format csv");
    EXPECT_EQ(failed.exit_status, 1);
    EXPECT_THAT(failed.standard_error, AllOf(HasSubstr("failure [corrupt]"), HasSubstr("simulated-h2d")));
    EXPECT_EQ(directory.read_file("raw.csv"), raw);
}

TEST(StreamCli, CompletesBlocksAndAppendsToLogOnSigint) {
    const TemporaryDirectory directory;
    const std::string log_path = directory.get_path() / "log.csv";
    ASSERT_EQ(run_shell("ferry stream --device host --duration 10ms --log " + log_path).exit_status, 0);
    const std::string earlier_log = directory.read_file("log.csv");
    const ProcessResult run = run_polling_script(directory, R"(
        ferry stream --device host --direction d2h --interval 100ms --format json --log log.csv &
        wait_for_text d2h log.csv; kill -INT $!; wait $!)");
    EXPECT_EQ(run.exit_status, 0) << run.standard_error;
    const Json row = parse_first_row(run);
    EXPECT_EQ(row["direction"], "d2h");
    EXPECT_EQ(row["blocks_ok"], row["blocks_written"]);
    EXPECT_DOUBLE_EQ(row["bytes_per_s"],
                     65536 * row["blocks_read"].get<double>() / row["time_s"].get<double>());
    const std::string log = directory.read_file("log.csv");
    EXPECT_THAT(log, AllOf(StartsWith(earlier_log), HasSubstr(",d2h," + row["blocks_written"].dump() + ',')));
}

TEST(Signals, ExcludesSuspensionFromTimeoutsAndResults) {
    const TemporaryDirectory directory;
    // The pause exceeds the timeout and the grace period together.
    constexpr double pause_seconds = 4;
    const ProcessResult run = run_polling_script(directory, R"(
        options='--duration 1s --timeout 1s'
        ferry stream --device host $options --interval 10ms --log log.csv -o stream.json & ids=$!
        ferry latency --sim node1 --device gpu --paths simulated-h2d -s 256 $options -o latency.json & ids="$ids $!"
        ferry run -e '1 1 U0 C0 U0' -s 64K $options -o run.json & ids="$ids $!"
        wait_for_text h2d log.csv
        sleep 0.2; kill -STOP $ids; sleep 4; kill -CONT $ids
        for id in $ids; do wait $id || exit 1; done)");
    ASSERT_EQ(run.exit_status, 0) << run.standard_output << run.standard_error;
    const auto read_row = [&](const char* name) -> Json {
        return Json::parse(directory.read_file(name))["tables"][0]["rows"][0];
    };
    EXPECT_GE(read_row("stream.json")["time_s"], 1);
    EXPECT_LT(read_row("stream.json")["time_s"], pause_seconds);
    EXPECT_LT(read_row("latency.json")["max_ns"], pause_seconds * 1e9);
    const Json transfer = read_row("run.json");
    EXPECT_LT(transfer["max_s"].get<double>() * transfer["passes"].get<double>(), pause_seconds);
}

TEST(Signals, RequestsStopOnOtherTerminatingSignals) {
    // sh would start a background job with SIGQUIT ignored, so ferry runs in the foreground.
    for (const std::string signal_name : {"QUIT", "USR1"}) {
        const TemporaryDirectory directory;
        const ProcessResult run = run_polling_script(
            directory,
            "(wait_for_text h2d log.csv; kill -" + signal_name +
                " $$) &\n"
                "exec env --default-signal ferry stream --device host --interval 10ms --log log.csv");
        EXPECT_EQ(run.exit_status, 0) << signal_name;
        EXPECT_THAT(run.standard_output, HasSubstr("OK: "));
    }
}

TEST(Signals, TerminatesOnlyOnSignalMoreThanOneSecondAfterFirst) {
    const TemporaryDirectory directory;
    // Standard output is a full pipe, so the process cannot finish after the first signal.
    const ProcessResult run = run_polling_script(directory, R"(
        mkfifo pipe; exec 3<>pipe; dd if=/dev/zero of=pipe bs=4096 oflag=nonblock 2>/dev/null
        ferry stream --device host --interval 10ms --log log.csv -o result.json >&3 &
        wait_for_text h2d log.csv; kill -TERM $!; kill -HUP $!
        wait_for_text verdict result.json; sleep 1.2; kill -INT $!; wait $!)");
    EXPECT_EQ(run.exit_status, 128 + SIGINT);
    EXPECT_EQ(Json::parse(directory.read_file("result.json"))["verdict"], "ok");
}

TEST(Signals, BlocksNoSignalThatChildProcessWouldInherit) {
    const TemporaryDirectory directory;
    const ProcessResult run = run_polling_script(directory, R"(
        ferry stream --device host --interval 10ms --log log.csv -o result.json >/dev/null &
        wait_for_text h2d log.csv; grep SigBlk /proc/$!/status; kill -INT $!; wait $!)");
    EXPECT_EQ(run.exit_status, 0) << run.standard_error;
    EXPECT_THAT(run.standard_output, testing::MatchesRegex("SigBlk:\t0+\n"));
}

TEST(FaultCli, RejectsFaultIfCommandCannotInjectIt) {
    for (const char* command :
         {"FERRY_FAULT=flip ferry window host", "FERRY_FAULT=drop ferry effects stride"}) {
        const ProcessResult run = run_shell(command);
        EXPECT_EQ(run.exit_status, 2) << command;
        EXPECT_THAT(run.standard_error, HasSubstr("cannot inject"));
    }
}

TEST(StreamCli, KeepsLogAfterSigkill) {
    const TemporaryDirectory directory;
    run_polling_script(directory, R"(
        ferry stream --device host --fault flip --interval 10ms --log log.csv &
        wait_for_text flipped log.csv; kill -KILL $!)");
    EXPECT_THAT(directory.read_file("log.csv"),
                AllOf(StartsWith("clock,time_s,direction"), HasSubstr("bit 13 flipped")));
}

TEST(LatencyAndStreamCli, NamesInvalidInput) {
    struct Case {
        const char* line;
        int status;
        const char* cause;
    };
    for (const Case& test_case :
         {Case{"ferry stream --block 1000", 2, "--block: invalid value 1000 B"},
          Case{"ferry stream --device fpga", 2, "no kind of device 'fpga'"},
          Case{"ferry stream --device opencl:99", 2, "there is no OpenCL 99"},
          Case{"ferry stream --device host --banks 0,1", 2, "are for OpenCL devices"},
          Case{"ferry stream --device opencl --binary missing.xclbin", 2, "cannot read missing.xclbin"},
          Case{"ferry stream --device host --log /no/such/log", 2, "cannot write"},
          Case{"ferry stream --units KB", 2, "--units"},
          Case{"POCL_MEMORY_LIMIT=1 ferry stream --device opencl --block 1G --threads 64", 2,
               "--block: blocks of 1 GiB need"},
          Case{"OCL_ICD_FILENAMES= OCL_ICD_VENDORS=/nowhere ferry stream --device opencl:0", 3,
               "no OpenCL platform"},
          Case{"OCL_ICD_FILENAMES= OCL_ICD_VENDORS=/nowhere ferry check --device opencl", 3,
               "no OpenCL platform"},
          Case{"ferry latency --sizes 0", 2, "--sizes: invalid value 0 B"},
          Case{"ferry latency --device host --paths cor-oneway", 2, "did you mean core-oneway?"},
          Case{"ferry latency --sim node1 --device gpu:1", 2, "there is no GPU 1"}}) {
        const ProcessResult run = run_shell(test_case.line);
        EXPECT_EQ(run.exit_status, test_case.status) << test_case.line;
        EXPECT_THAT(run.standard_error, HasSubstr(test_case.cause));
    }
}

TEST(OpenClCli, RunsPlanAndCheck) {
    const ProcessResult run = run_shell(
        "ferry run --device opencl:0 -s 1M -e '2 2 (C0 D0 G0) (G0G0 G0 G0)' -e '1 1 C0 G0 G0' && ferry check "
        "--device opencl:0 --samples 1");
    EXPECT_EQ(run.exit_status, 0) << run.standard_output << run.standard_error;
    EXPECT_THAT(run.standard_output,
                AllOf(HasSubstr("through OpenCL"), HasSubstr("2 transfers measured and verified"),
                      HasSubstr("warning [not-measured]"), HasSubstr("cannot access host memory"),
                      HasSubstr("11 paths measured and verified")));
}

}  // namespace
}  // namespace ferry::test
