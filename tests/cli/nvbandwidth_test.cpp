#include <nlohmann/json.hpp>

#include "support/errors.h"
#include "support/subprocess.h"

namespace ferry::test {
namespace {

using Json = nlohmann::json;

ProcessResult run_nvbandwidth(const std::string& machine, const std::string& arguments) {
    return run_shell("FERRY_SIM=" + machine + " nvbandwidth -b 1 " + arguments);
}

Json parse_cases(const ProcessResult& result) {
    return Json::parse(result.standard_output)["nvbandwidth"]["testcases"];
}

TEST(Nvbandwidth, PrintsMatricesAndSums) {
    const ProcessResult result = run_nvbandwidth("node8 FERRY_GPUS=2,5", "-t 0 device_to_device_latency_sm");
    EXPECT_EQ(result.exit_status, 0);
    EXPECT_THAT(result.standard_output,
                AllOf(StartsWith("nvbandwidth Version: v0.8\nBuilt from Git version: ferry"),
                      HasSubstr("\nSIMULATED"), HasSubstr(R"(
Device 0: simulated GPU (00000000:30:00)
Device 1: simulated GPU (00000000:60:00)

Running host_to_device_memcpy_ce.
memcpy CE CPU(row) -> GPU(column) bandwidth (GB/s)
           0         1
 0     54.54     54.54

SUM host_to_device_memcpy_ce 109.08

Running device_to_device_latency_sm.
Device to Device Latency SM GPU(row) <-> GPU(column) (ns)
           0         1
 0       N/A    800.00
 1    800.00       N/A

SUM device_to_device_latency_sm 1600.00

NOTE: )")));
}

TEST(Nvbandwidth, RunsEveryCaseOnEightGpus) {
    const ProcessResult result = run_nvbandwidth("node8", "-j -i 1");
    EXPECT_EQ(result.exit_status, 0);
    const Json cases = parse_cases(result);
    ASSERT_EQ(cases.size(), 35);
    for (const Json& test_case : cases) {
        EXPECT_EQ(test_case["status"], "Passed") << test_case;
        EXPECT_GT(test_case["sum"], 0) << test_case;
    }
    EXPECT_EQ(cases[22]["name"], "device_to_device_bidirectional_memcpy_read_sm");
    EXPECT_EQ(cases[22]["bandwidth_matrix"].size(), 3 * 8);
    EXPECT_EQ(cases[22]["bandwidth_matrix"][16][0], "N/A");
    EXPECT_EQ(cases[22]["bandwidth_matrix"][16][1], "738.076");
    EXPECT_EQ(cases[22]["bandwidth_description"],
              "memcpy SM GPU(row) <-> GPU(column) Total bandwidth (GB/s)");
}

TEST(Nvbandwidth, TransfersInTheDirectionOfEachCase) {
    const std::string sample = "\n\tSample 0: ";
    for (const auto& [index, flows] : std::vector<std::pair<std::string, std::vector<std::string>>>{
             {"1", {"Device 0 -> Host"}},
             {"4", {"Device 1 -> Device 0"}},
             {"5", {"Device 0 -> Device 1"}},
             {"23", {"Device 1 -> Device 0", "Device 0 -> Device 1"}},
             {"11", {"Host -> Device 0", "Device 0 -> Host", "Host -> Device 1", "Device 1 -> Host"}},
             {"12", {"Device 1 -> Device 0", "Total Bandwidth "}},
             {"13", {"Device 0 -> Device 1", "Total Bandwidth "}},
             {"14", {"Device 0 -> Device 1", "Total Bandwidth "}},
             {"31", {"Device 1 -> Device 0", "Total Bandwidth "}}}) {
        std::string pattern = "Running [a-z_]+.";
        for (const std::string& flow : flows) pattern += sample + flow + ": [0-9.]+ GB/s";
        EXPECT_THAT(run_nvbandwidth("node8 FERRY_GPUS=0,1", "-v -i 1 -t " + index).standard_output,
                    testing::ContainsRegex(pattern));
    }
}

TEST(Nvbandwidth, WaivesPeerCasesWithReasonIfThereAreNoPeers) {
    for (const char* machine : {"node1", "node2"}) {
        const ProcessResult result = run_nvbandwidth(machine, "-j -i 1");
        EXPECT_EQ(result.exit_status, 0);
        EXPECT_EQ(std::ranges::count(parse_cases(result), "Waived",
                                     [](const Json& test_case) { return test_case["status"]; }),
                  17);
    }
    EXPECT_THAT(run_nvbandwidth("node1", "-t 33").standard_output,
                HasSubstr("\nWaived: device_to_device_latency_sm needs two GPUs"));
}

TEST(Nvbandwidth, AppliesCommandLineOptions) {
    EXPECT_THAT(run_nvbandwidth("node1", "--testSam=5 --loopCount 3 -vmt34").standard_output,
                AllOf(HasSubstr("Sample 4:"), Not(HasSubstr("Sample 5:"))));
    EXPECT_THAT(run_nvbandwidth("node8 FERRY_GPUS=0,1", "-v -t 4").standard_output,
                HasSubstr("MIN device_to_device_memcpy_read_ce 369.04\n"));
    EXPECT_THAT(run_nvbandwidth("node1", "--perfFormatter -p host_dev").standard_output,
                HasSubstr("&&&& PERF host_device_latency_sm 1200.00 -ns\n"));
    EXPECT_THAT(run_nvbandwidth("node8 FERRY_GPUS=7", "-d -t 0").standard_output,
                HasSubstr("SUM host_to_device_memcpy_ce 44.81\n"));
    EXPECT_THAT(run_shell("ferry nvbandwidth -l").standard_output, HasSubstr("\n34, device_local_copy:\n\t"));
}

TEST(Nvbandwidth, ExitsNonzeroOnFailure) {
    const ProcessResult corrupt = run_nvbandwidth("node1 FERRY_FAULT=flip", "-j -t 0 32");
    EXPECT_EQ(corrupt.exit_status, 1);
    for (const Json& test_case : parse_cases(corrupt)) {
        EXPECT_EQ(test_case["status"], "Error");
        EXPECT_EQ(test_case["bandwidth_matrix"][0][0], "N/A");
        EXPECT_FALSE(test_case.contains("sum"));
    }
    const ProcessResult unknown = run_nvbandwidth("node1", "-t device_local_cpy 35 0");
    EXPECT_EQ(unknown.exit_status, 1);
    EXPECT_THAT(unknown.standard_output, AllOf(HasSubstr("did you mean device_local_copy?"),
                                               HasSubstr("from 0 to 34"), HasSubstr("SUM host")));
    for (const char* arguments : {"-t 0 -p host", "-p nothing", "-i 0", "-b lots", "--bogus", "-b 9999999"}) {
        const ProcessResult result = run_nvbandwidth("node1", arguments);
        EXPECT_EQ(result.exit_status, 1) << arguments;
        EXPECT_THAT(result.standard_error, StartsWith("ERROR: ")) << arguments;
    }
}

}  // namespace
}  // namespace ferry::test
