// The simulated machine's results are deterministic, so complete outputs are compared.

#include <regex>

#include "support/errors.h"
#include "support/subprocess.h"
#include "support/temporary_directory.h"

namespace ferry::test {
namespace {

using testing::EndsWith;

class TransferBench : public testing::Test {
protected:
    [[nodiscard]] ProcessResult run_command(const std::string& line) const {
        return run_shell("cd " + directory_.get_path().string() +
                         "; export FERRY_SIM=node8 FERRY_GPUS=0,1,5 HIDE_ENV=1\n" + line);
    }

    /// Returns the output after the warning that the machine is simulated.
    [[nodiscard]] std::string get_output(const std::string& line) const {
        const ProcessResult result = run_command(line);
        EXPECT_EQ(result.exit_status, 0) << result.standard_output;
        const std::size_t warning = result.standard_output.find("[WARN] SIMULATED");
        return warning == std::string::npos
                   ? result.standard_output
                   : result.standard_output.substr(result.standard_output.find('\n', warning));
    }

    TemporaryDirectory directory_;
};

TEST_F(TransferBench, GroupsConfigFileRowsByExecutor) {
    directory_.write_file(
        "t.cfg", "## first\r\n-3 (G0->D0->G1 1 2M) (N0->G0->C0 1 0) (G2G2->G2->N0 2 0)\r\nprose\r\n## last");
    EXPECT_EQ(get_output("TransferBench t.cfg 1m"), R"(
[WARN] t.cfg:3:1: expected the transfer count, found 'prose'; this is ignored
## first
Test 1:
 Executor: GPU 00 |  49.763 GB/s |    0.021 ms |      1048576 bytes | 49.763  GB/s (sum)
     Transfer 01  |  49.763 GB/s |    0.021 ms |      1048576 bytes | N -> GPU00:001 -> C0
 Executor: GPU 02 |  99.055 GB/s |    0.011 ms |      1048576 bytes | 99.055  GB/s (sum)
     Transfer 02  |  99.055 GB/s |    0.011 ms |      1048576 bytes | G2G2 -> GPU02:002 -> N
 Executor: DMA 00 | 375.649 GB/s |    0.006 ms |      2097152 bytes | 375.649 GB/s (sum)
     Transfer 00  | 375.649 GB/s |    0.006 ms |      2097152 bytes | G0 -> DMA00.*:001 -> G1
 Aggregate (CPU)  | 199.051 GB/s |    0.021 ms |      4194304 bytes | Overhead: 0.000 ms
## last
)");
}

TEST_F(TransferBench, PrintsCsvWithBytesPerExecutor) {
    const std::string csv =
        get_output("OUTPUT_TO_CSV=1 ferry transferbench cmdline 1M 2 1 G0 D0 G1 G2 G2 G2");
    EXPECT_EQ(std::regex_replace(csv, std::regex("0x[0-9a-f]+"), "@"), R"(
Test#,Transfer#,NumBytes,Src,Exe,Dst,CUs,BW(GB/s),Time(ms),SrcAddr,DstAddr
1,1,1048576,G2,G02,G2,1,49.763,0.021,@,@
1,ALL,1048576,ALL,G02,ALL,1,49.763,0.021,ALL,ALL
1,0,1048576,G0,D00.*,G1,1,369.038,0.003,@,@
1,ALL,1048576,ALL,D00,ALL,1,369.038,0.003,ALL,ALL
1,ALL,2097152,ALL,ALL,ALL,ALL,99.525,0.021,ALL,ALL
)");
}

TEST_F(TransferBench, ShowsIterationsWithoutExecutors) {
    EXPECT_EQ(
        get_output(
            "USE_SINGLE_STREAM=0 SHOW_ITERATIONS=1 NUM_ITERATIONS=2 TransferBench cmdline 1M 1 1 G0 D0 G1"),
        R"(
Test 1:
 Transfer 00      | 369.038 GB/s |    0.003 ms |      1048576 bytes | G0 -> DMA00:001 -> G1
      Iter 001    | 369.038 GB/s |    0.003 ms | XCCs:
      Iter 002    | 369.038 GB/s |    0.003 ms | XCCs:
      StandardDev |   0.000 GB/s |    0.000 ms |
 Aggregate (CPU)  | 369.038 GB/s |    0.003 ms |      1048576 bytes | Overhead: 0.000 ms
)");
}

TEST_F(TransferBench, PrintsPeerToPeer) {
    EXPECT_EQ(get_output("NUM_CPU_DEVICES=1 NUM_GPU_DEVICES=2 P2P_MODE=1 TransferBench p2p 1M"), R"(
Bytes Per Direction 1048576
Unidirectional copy peak bandwidth GB/s [Local read / Remote write] (GPU-Executor: GFX)
 SRC+EXE\DST    CPU 00       GPU 00    GPU 01
  CPU 00  ->     39.85          N/A       N/A

  GPU 00  ->     50.80      1266.12    369.04
  GPU 01  ->     50.80       369.04   1266.12
                           CPU->CPU  CPU->GPU  GPU->CPU  GPU->GPU
Averages (During UniDir):       N/A       N/A     50.80    369.04

)");
    EXPECT_THAT(get_output("NUM_CPU_DEVICES=0 P2P_MODE=2 OUTPUT_TO_CSV=1 TransferBench p2p 1M"),
                HasSubstr("  GPU 00 <- ,       N/A,    369.04,    369.04,\n  GPU 00 <->,       N/A,    "
                          "738.08,    738.08,\n"));
}

TEST_F(TransferBench, PrintsAllToAll) {
    EXPECT_THAT(get_output("TransferBench a2a 1M"), EndsWith(R"(
SRC\DST  GPU 00     GPU 01     GPU 02        STotal      Actual
GPU 00      N/A    187.824    187.824       375.649     375.649
GPU 01  187.824        N/A    187.824       375.649     375.649
GPU 02  187.824    187.824        N/A       375.649     375.649

RTotal  375.649    375.649    375.649      1126.946     375.649     375.649

Average   bandwidth (GPU Timed):  187.824 GB/s
Aggregate bandwidth (GPU Timed): 1126.946 GB/s
Aggregate bandwidth (CPU Timed): 1126.946 GB/s
)"));
}

TEST_F(TransferBench, PrintsScalingSchmooAndFanOutMatrices) {
    EXPECT_THAT(
        get_output("NUM_GPU_DEVICES=1 TransferBench scaling 1M 2"),
        EndsWith(
            "NumCUs   CPU00        CPU01        GPU00     \n   1     49.76        44.81        49.76     \n"
            "   2     50.80        44.81        99.06     \n Best    50.80(  2)   44.81(  1)   99.06(  "
            "2)\n"));
    EXPECT_THAT(
        get_output("USE_FINE_GRAIN=1 TransferBench schmoo 1M 2 0 1"),
        AllOf(HasSubstr(
                  "  #CUs "
                  "|F02->G02->N00|N00->G02->F02|F02->G02->F02|F00->G02->N00|N00->G02->F00|F02->G02->F00|\n"),
              EndsWith("\n     1        49.763        49.763        49.763        49.763        49.763       "
                       " 49.763  \n")));
    EXPECT_EQ(get_output("TransferBench rwrite 1M"),
              "\nBytes to write: 1048576 from GPU 0 using 8 CUs [Sweeping 1 to 2 parallel writes]\n"
              "   GPU 1        GPU 2     \n--------------------------\n"
              "   369.038                 1 8 (N G0 G1)\n"
              "                369.038    1 8 (N G0 G2)\n"
              "   187.824      187.824    2 8 (N G0 G1) (N G0 G2)\n");
    EXPECT_THAT(get_output("SWEEP_DIR=1 SWEEP_DST=N SWEEP_EXE=GD SWEEP_MIN=2 TransferBench one2all 1M"),
                AllOf(HasSubstr("Executing (G* -> G0 -> N)"), EndsWith(" 2 4 (G1 G0 N) (G2 G0 N)\n")));
}

TEST_F(TransferBench, PrintsTopologyWithoutArguments) {
    EXPECT_THAT(run_command("TransferBench").standard_output,
                AllOf(HasSubstr("NUMA 00 (00)|    10 |    21 |    32 | 0,1\n"), HasSubstr("| DMA engines\n"),
                      HasSubstr(" GPU 02 | NVLK-1 | NVLK-1 |    -   | 0000:60:00.0 |  128 | 1            |8"),
                      HasSubstr("SIMULATED")));
    EXPECT_THAT(run_command("FERRY_GPUS=5,0 USE_PCIE_INDEX=1 OUTPUT_TO_CSV=1 TransferBench").standard_output,
                HasSubstr("GPU 00,-,NVLK-1,0000:10:00.0,128,0,"));
}

TEST_F(TransferBench, RunsEveryPresetOnEightGpus) {
    for (const char* preset : {"p2p 4K", "a2a 4K", "scaling 4K 2", "schmoo 0 0 7 1", "rwrite 4K", "pcopy 4K",
                               "one2all 4K", "sweep 4K", "rsweep 4K", "healthcheck 1M"}) {
        const ProcessResult result =
            run_command(std::string("FERRY_GPUS= HIDE_ENV=0 NUM_ITERATIONS=1 SWEEP_MAX_POW2=12 "
                                    "SWEEP_TEST_LIMIT=9 TransferBench ") +
                        preset);
        EXPECT_EQ(result.exit_status, 0) << preset << result.standard_output;
        EXPECT_THAT(result.standard_output,
                    AllOf(testing::ContainsRegex("[0-9]\\.[0-9][0-9]|PASS"), Not(HasSubstr("[ERROR]"))))
            << preset;
    }
}

TEST_F(TransferBench, SweepsSizesAndTimesIterations) {
    directory_.write_file("t.cfg", "1 1 G0 G0 G0");
    EXPECT_THAT(get_output("SAMPLING_FACTOR=2 SWEEP_MAX_POW2=11 TransferBench t.cfg 0"),
                AllOf(HasSubstr(" 1536 bytes"), HasSubstr(" 3072 bytes"), HasSubstr("Test 4:"),
                      Not(HasSubstr("Test 5:"))));
    EXPECT_THAT(get_output("NUM_ITERATIONS=-1 SHOW_ITERATIONS=1 TransferBench t.cfg 4K"),
                HasSubstr("Iter 011"));
}

TEST_F(TransferBench, OverwritesSweepFileOnlyIfItIsASweepLog) {
    const char* sweep = "SWEEP_SRC=G SWEEP_EXE=D SWEEP_DST=C NUM_GPU_DEVICES=1 TransferBench sweep 4K";
    directory_.write_file("lastSweep.cfg", "user data");
    EXPECT_THAT(get_output(sweep), EndsWith("Sweep complete\n"));
    EXPECT_EQ(directory_.read_file("lastSweep.cfg"), "user data");
    directory_.write_file("lastSweep.cfg", "# Test 1\nold");
    EXPECT_THAT(get_output(std::string("SWEEP_TEST_LIMIT=1 ") + sweep), EndsWith("Test limit reached\n"));
    EXPECT_EQ(directory_.read_file("lastSweep.cfg"), "# Test 1\n-1 (G0->D0->C0 4 4096)\n");
}

TEST_F(TransferBench, ReportsSlowGpuInHealthcheck) {
    const ProcessResult result =
        run_command("FERRY_SIM=node8-narrow FERRY_GPUS=2,3 LIMIT_A2A=400.5 TransferBench healthcheck 1M");
    EXPECT_EQ(result.exit_status, 1);
    EXPECT_THAT(result.standard_output,
                AllOf(HasSubstr("reads from CPU ..FAIL (1 test(s))\n GPU 01: Measured:  12.75 GB/s"),
                      HasSubstr(" GPU 00 to GPU 01: 369.04 GB/s      Criteria: 400.50 GB/s\n")));
}

TEST_F(TransferBench, ExitsNonzeroOnCorruptionOrTimeout) {
    directory_.write_file("t.cfg", "1 1 G0 G0 G1\n1 1 C0 C0 N0");
    for (const char* command : {"t.cfg 4K", "p2p 4K", "a2a 4K", "rsweep 4K", "healthcheck 4K"}) {
        const ProcessResult result = run_command(std::string("FERRY_FAULT=flip TransferBench ") + command);
        EXPECT_EQ(result.exit_status, 1) << command;
        EXPECT_THAT(result.standard_output, AllOf(HasSubstr("[ERROR] Transfer 00"), Not(HasSubstr("Test 2:")),
                                                  Not(HasSubstr("GB/s |"))));
    }
    const ProcessResult continued =
        run_command("CONTINUE_ON_ERROR=1 FILL_PATTERN=abcdef FERRY_FAULT=drop TransferBench t.cfg 4K");
    EXPECT_EQ(continued.exit_status, 1);
    EXPECT_THAT(continued.standard_output,
                AllOf(HasSubstr("offset 2048: expected 0xabcdefab"), HasSubstr("Test 2:\n[ERROR]")));
    EXPECT_EQ(run_command("FERRY_FAULT=stall FERRY_TIMEOUT=50ms TransferBench t.cfg 4K").exit_status, 255);
}

TEST_F(TransferBench, RejectsInvalidInputBeforeRunning) {
    directory_.write_file("t.cfg", "1 1 G0 G0 G1\n1 1 G0 C0 C0");
    for (const auto& [line, cause] : std::vector<std::pair<const char*, const char*>>{
             {"TransferBench shmoo", "did you mean schmoo?"},
             {"TransferBench t.cfg", "t.cfg:2:8: CPU threads cannot access"},
             {"TransferBench p2p 64MB", "N: size '64MB'"},
             {"TransferBench p2p 0", "takes one size"},
             {"TransferBench scaling 1M many", "max CU count: 'many'"},
             {"TransferBench cmdline 1M 1 1 G0 I0.1 G1", "NIC executor"},
             {"NUM_WARMUPS=three TransferBench p2p", "NUM_WARMUPS: 'three' is not an integer"},
             {"NUM_ITERATIONS=0 TransferBench p2p", "NUM_ITERATIONS: 0"},
             {"GFX_UNROLL=9 TransferBench p2p", "GFX_UNROLL: '9' is out of range"},
             {"GFX_BLOCK_SIZE=100 TransferBench p2p", "GFX_BLOCK_SIZE: 100 is not a multiple of 64"},
             {"SHARED_MEM_BYTES=999999 TransferBench p2p", "SHARED_MEM_BYTES: 999999 is out of range"},
             {"NUM_GPU_DEVICES=4 TransferBench p2p", "NUM_GPU_DEVICES: 4 is out of range"},
             {"NUM_GPU_DEVICES=1 TransferBench pcopy", "needs at least 2 GPUs"},
             {"FILL_PATTERN=abc TransferBench p2p", "FILL_PATTERN: 'abc'"},
             {"CU_MASK=1,x TransferBench p2p", "CU_MASK: 'x'"},
             {"A2A_MODE=3 TransferBench a2a", "A2A_MODE: '3'"},
             {"SWEEP_EXE=GG TransferBench sweep", "SWEEP_EXE: 'GG'"},
             {"LIMIT_BDIR=fast TransferBench healthcheck", "LIMIT_BDIR: 'fast'"}}) {
        const ProcessResult result = run_command(line);
        EXPECT_EQ(result.exit_status, 1) << line;
        EXPECT_THAT(result.standard_output, AllOf(StartsWith("[ERROR] "), HasSubstr(cause)));
    }
}

TEST_F(TransferBench, WarnsOfIneffectiveVariables) {
    EXPECT_THAT(get_output("CU_MASK=0-3 USE_XCC_FILTER=1 BLOCK_ORDER=1 GFX_TEMPORAL=1 TransferBench cmdline "
                           "4K 1 200 G0 G0.1 G0"),
                AllOf(HasSubstr("[WARN] CU_MASK has no effect"), HasSubstr("[WARN] USE_XCC_FILTER has"),
                      HasSubstr("[WARN] BLOCK_ORDER has"), HasSubstr("[WARN] GFX_TEMPORAL has"),
                      HasSubstr("sub-index of G0.1 has"), HasSubstr("200 workers of 128")));
}

TEST_F(TransferBench, WarnsOfRetiredVariablesButNotOfItsOwnQueueCount) {
    EXPECT_THAT(get_output("FERRY_GPUS= USE_HIP_CALL=1 GPU_KERNEL=2 TransferBench a2a 4K"),
                AllOf(HasSubstr("[WARN] USE_HIP_CALL has no effect: use the executor D"),
                      HasSubstr("[WARN] GPU_KERNEL has no effect: use GFX_UNROLL"),
                      Not(HasSubstr("GPU_MAX_HW_QUEUES"))));
}

TEST_F(TransferBench, PrintsSettingsAndPausesWhenInteractive) {
    EXPECT_THAT(
        run_command(
            "echo | HIDE_ENV=0 GFX_UNROLL=2 USE_INTERACTIVE=1 DEBUG=1 TransferBench cmdline 1K 1 2 C0 C0 N0")
            .standard_output,
        AllOf(StartsWith("TransferBench v1.50"), HasSubstr("\nGFX_BLOCK_SIZE       =          256 : "),
              HasSubstr("\nNUM_ITERATIONS       =           10 : "),
              HasSubstr("Transfer 00 SE:01:        128 floats:        128 to        256\n"),
              HasSubstr("Memory prepared:\nTransfer 000:\n  SRC 0: 0x"),
              HasSubstr("Transfers complete. Hit <Enter>")));
}

}  // namespace
}  // namespace ferry::test
