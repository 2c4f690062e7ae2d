#include "ferry/render.h"
#include "support/errors.h"
#include "support/subprocess.h"
#include "support/temporary_directory.h"
#include "synthetic_results.h"

namespace ferry::test {
namespace {

const std::string single_transfer = "-e '1 1 C0 D0 G0' -s 1M ";

class FleetMpi : public testing::Test {
protected:
    void SetUp() override {
        if (!std::filesystem::exists(get_program_path().parent_path() / "ferry-fleet") ||
            run_shell("mpirun --version | grep -q 'Open MPI'").exit_status != 0)
            GTEST_SKIP() << "ferry-fleet or Open MPI is not installed";
    }

    /// Each rank first runs `script` in sh, with its rank in R. The ranks communicate through shared memory.
    [[nodiscard]] ProcessResult launch_ranks(int rank_count, const std::string& script,
                                             const std::string& arguments) const {
        directory.write_file(
            "rank.sh",
            fmt::format(
                "R=$OMPI_COMM_WORLD_RANK; export FERRY_SIM=node1\n"
                "wait_for_file() {{ timeout 60 sh -c \"until [ -s $1 ]; do sleep 0.1; done\"; }}\n"
                // A rank's first worker is its youngest child.
                "kill_worker() {{ kill -KILL $(tr ' ' '\\n' < /proc/$$/task/$$/children | tail -1); }}\n{}\n"
                "exec ferry-fleet -o fleet.json --bad-hosts bad --good-hosts good {}\n",
                script, arguments));
        return run_in_directory(fmt::format(
            "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader "
            "--mca btl_vader_single_copy_mechanism none --mca oob_tcp_if_include lo -n {} sh rank.sh",
            rank_count));
    }

    [[nodiscard]] ProcessResult run_in_directory(const std::string& command) const {
        return run_shell(fmt::format("cd '{}'; {}", directory.get_path().string(), command));
    }

    [[nodiscard]] Report load_report(const std::string& file = "fleet.json") const {
        return read_report(directory.read_file(file));
    }

    [[nodiscard]] std::vector<Record> load_rows(const std::string& table_id) const {
        const Report report = load_report();
        const auto table = std::ranges::find(report.tables, table_id, &Table::id);
        return table == report.tables.end() ? std::vector<Record>() : table->rows;
    }

    [[nodiscard]] std::vector<std::string> load_column(const std::string& table_id, const char* key) const {
        std::vector<std::string> values;
        for (const Record& row : load_rows(table_id)) values.emplace_back(row.text(key));
        return values;
    }

    TemporaryDirectory directory;
};

TEST_F(FleetMpi, ListsSlowCorruptAndStalledHostsAsBad) {
    const ProcessResult result =
        launch_ranks(8,
                     "export FERRY_SIM=node8 FERRY_GPUS=2,3\n"
                     "case $R in 2) FERRY_SIM=node8-narrow;; 4) export FERRY_FAULT=flip;; "
                     "7) export FERRY_FAULT=stall FERRY_TIMEOUT=1s;; esac",
                     "--keep each");
    EXPECT_EQ(result.exit_status, 1) << result.standard_error;
    EXPECT_EQ(directory.read_file("bad"), "simulated-2\nsimulated-4\nsimulated-7\n");
    EXPECT_THAT(load_column("hosts", "why"),
                ElementsAre("", "", "outlier", "", "corrupt", "", "", "timeout"));
    EXPECT_THAT(result.standard_output, AllOf(HasSubstr("SIMULATED"), HasSubstr("[link-width] simulated-2")));
    for (const int rank : {0, 1, 3, 5, 6})
        EXPECT_EQ(load_report(fmt::format("each/simulated-{}.json", rank)).verdict(), Verdict::ok);
    EXPECT_EQ(run_in_directory("ferry report each --bad-hosts merged").exit_status, 1);
    EXPECT_EQ(directory.read_file("merged"), directory.read_file("bad"));
}

TEST_F(FleetMpi, RemeasuresOutlierBeforeListingIt) {
    const ProcessResult result =
        launch_ranks(3, "export FERRY_SIM=node8 FERRY_GPUS=3; [ $R = 0 ] && FERRY_SIM=node8-narrow",
                     single_transfer + "--keep each");
    EXPECT_EQ(result.exit_status, 1) << result.standard_error;
    EXPECT_EQ(directory.read_file("bad"), "simulated-0\n");
    EXPECT_EQ(load_rows("hosts").at(0).number("measurement_count"), 2);
    EXPECT_EQ(run_in_directory("ls each").standard_output,
              "simulated-0.json\nsimulated-0.repeat.json\nsimulated-1.json\nsimulated-2.json\n");
}

TEST_F(FleetMpi, KeepsOtherResultsIfAWorkerDies) {
    const ProcessResult result =
        launch_ranks(2,
                     "[ $R = 1 ] && export FERRY_FAULT=stall\n"
                     "[ $R = 1 ] && (wait_for_file each/simulated-0.json && kill_worker) &",
                     single_transfer + "--keep each --timeout 5m");
    EXPECT_EQ(result.exit_status, 1) << result.standard_error;
    EXPECT_THAT(load_column("hosts", "status"), ElementsAre("ok", "error"));
    EXPECT_THAT(result.standard_output, HasSubstr("terminated by SIGKILL"));
}

TEST_F(FleetMpi, KeepsOtherResultsIfARankFreezes) {
    // Only --deadline ends this job. On a loaded machine a short one expires before rank 1 is stopped, so the
    // job is repeated with a longer one.
    ProcessResult result;
    for (const int deadline_s : {2, 10, 50}) {
        result = launch_ranks(
            2,
            fmt::format("[ $R = 1 ] && export FERRY_FAULT=stall\n"
                        "[ $R = 1 ] && (wait_for_file {}/simulated-0.json && kill -STOP $$) &",
                        deadline_s),
            fmt::format("{0} --timeout 5m --deadline {1}s --keep {1}", single_transfer, deadline_s));
        if (result.standard_output.contains("did not respond")) break;
    }
    EXPECT_EQ(result.exit_status, 1) << result.standard_error;
    EXPECT_THAT(load_column("hosts", "status"), ElementsAre("ok", "timeout"));
    EXPECT_THAT(result.standard_output, HasSubstr("rank 1 did not respond"));
}

TEST_F(FleetMpi, MeasuresOnAllCpusIfTheRankIsBound) {
    const std::string plan = "-e '1 1 C0 C0 C0' -s 4K ";
    const auto count_cpus = [&](const std::string& file) {
        return load_report(file).devices.at(0).number("processors").value_or(0);
    };
    ASSERT_EQ(run_in_directory("ferry run -o unbound.json " + plan).exit_status, 0);
    if (count_cpus("unbound.json") < 2) GTEST_SKIP() << "NUMA node 0 has fewer than 2 usable CPUs";
    const ProcessResult result = launch_ranks(
        1, "export FERRY_SIM= FERRY_HOST=bound; taskset -pc $(taskset -pc $$ | sed 's/.*[ ,-]//') $$",
        plan + "--keep each");
    EXPECT_GE(count_cpus("each/bound.json"), count_cpus("unbound.json")) << result.standard_error;
}

TEST_F(FleetMpi, ListsOnlyFinishedHostsAfterAnInterruption) {
    const ProcessResult result =
        launch_ranks(2,
                     "[ $R = 1 ] && export FERRY_FAULT=stall\n"
                     "[ $R = 0 ] && (wait_for_file each/simulated-0.json && kill -TERM $$) &\n"
                     "[ $R = 1 ] && (wait_for_file fleet.json && kill -TERM $$) &",
                     single_transfer + "--keep each");
    EXPECT_EQ(result.exit_status, 130) << result.standard_error;
    EXPECT_THAT(load_column("hosts", "why"), ElementsAre("", "unfinished"));
    EXPECT_EQ(directory.read_file("good"), "simulated-0\n");
    EXPECT_EQ(directory.read_file("bad"), "");
}

TEST_F(FleetMpi, SerializesRanksOfOneHostAndReportsIdleRanks) {
    // Ranks 1 to 3 share a host, and rank 3 sees the GPUs of rank 1. Rank 2 measures first, and stalls until
    // its worker is killed. If rank 1 did not wait for it, rank 1 would finish at the same time as rank 0.
    const ProcessResult result = launch_ranks(
        4,
        "export FERRY_HOST=shared FERRY_SIM=node2 FERRY_GPUS=$((R % 2))\n"
        "[ $R = 0 ] && FERRY_HOST=single\n"
        "[ $R = 2 ] && export FERRY_FAULT=stall\n"
        "[ $R = 2 ] && (wait_for_file each/single.json && sleep 1 && ls each > early_results; kill_worker) &",
        single_transfer + "--timeout 5m --keep each");
    EXPECT_EQ(directory.read_file("early_results"), "single.json\n") << result.standard_error;
    EXPECT_EQ(load_report("each/shared.json").verdict(), Verdict::ok);
    EXPECT_THAT(load_column("hosts", "host"), ElementsAre("shared", "shared", "single"));
    EXPECT_THAT(get_evidence(load_report(), "idle-ranks", Severity::warn),
                HasSubstr("FERRY_HOST and GPUs: rank 3"));
}

TEST_F(FleetMpi, ListsNoGoodHostIfNothingWasMeasured) {
    directory.write_file("good", "old\n");
    const ProcessResult dry_run = launch_ranks(2, "", single_transfer + "--dry-run");
    EXPECT_EQ(dry_run.exit_status, 0) << dry_run.standard_error;
    EXPECT_THAT(dry_run.standard_output, HasSubstr("WARN: 0 of 2 hosts bad; 2 inconclusive"));
    EXPECT_EQ(directory.read_file("good") + directory.read_file("bad"), "");
    const ProcessResult skipped = launch_ranks(2, "export FERRY_SIM=node2", "-e '1 4 (G0->G0->G1)' -s 1M");
    EXPECT_NE(skipped.exit_status, 0);
    EXPECT_EQ(directory.read_file("good"), "");
    EXPECT_EQ(directory.read_file("bad"), "simulated-0\nsimulated-1\n");
}

TEST_F(FleetMpi, VerifiesPairsAndFindsTheSenderOfCorruptData) {
    const ProcessResult result =
        launch_ranks(3, "case $R in 1) export FERRY_FAULT=flip;; 2) export FERRY_FAULT=drop;; esac",
                     single_transfer + "--pairs --case multinode_ --pair-size 100004 --samples 2");
    const auto rows = load_rows("host_pairs");
    // Six directions in each of six cases, three of the bisection, and eight waived cases.
    ASSERT_EQ(rows.size(), 6 * 6 + 3 + 8) << result.standard_error;
    for (const Record& row : rows) {
        const char* expected = row.text("from") == "simulated-0" ? "ok" : "corrupt";
        EXPECT_EQ(row.text("status"), row.text("case").ends_with("_sm") ? "skipped" : expected);
        EXPECT_EQ(row.number(row.text("case") == "latency" ? "latency_s" : "bytes_per_s") > 0,
                  row.text("status") == "ok");
    }
    EXPECT_THAT(rows.back().text("reason"), AllOf(HasSubstr("expected 0x"), Not(HasSubstr("bit 13"))));
    EXPECT_EQ(get_evidence(load_report(), "case-not-measured", Severity::fail), "");
}

TEST_F(FleetMpi, ReportsAStalledSenderAsATimeout) {
    const ProcessResult result =
        launch_ranks(2, "[ $R = 1 ] && export FERRY_FAULT=stall",
                     single_transfer + "--pairs --pair-size 4K --samples 1 --timeout 1s");
    const auto rows = load_rows("host_pairs");
    EXPECT_EQ(result.exit_status, 1);
    ASSERT_EQ(rows.size(), 4) << result.standard_error;
    for (const Record& row : std::span(rows).last(2)) {
        EXPECT_EQ(row.text("from"), "simulated-1");
        EXPECT_EQ(row.text("status"), "timeout");
    }
}

TEST_F(FleetMpi, ConfinesAStallToOneTransferInABisectionOfThreeHosts) {
    const ProcessResult result =
        launch_ranks(3, "[ $R = 1 ] && export FERRY_FAULT=stall",
                     single_transfer + "--case multinode_bisect --pair-size 64K --samples 4 --timeout 1s");
    EXPECT_THAT(load_column("host_pairs", "from"), ElementsAre("simulated-0", "simulated-1", "simulated-2"))
        << result.standard_error;
    EXPECT_THAT(load_column("host_pairs", "status"), ElementsAre("ok", "timeout", "ok"));
    EXPECT_EQ(directory.read_file("good"), "simulated-0\nsimulated-2\n");
}

TEST_F(FleetMpi, KeepsOtherResultsIfAResponseIsInvalid) {
    // A result is the only long message. MPI's profiling interface truncates it.
    directory.write_file("truncate.c", R"(#include <mpi.h>
int MPI_Isend(const void* data, int count, MPI_Datatype type, int rank, int tag, MPI_Comm communicator,
              MPI_Request* request) {
    return PMPI_Isend(data, count > 1000 ? 1000 : count, type, rank, tag, communicator, request);
})");
    if (run_in_directory("mpicc -shared -fPIC truncate.c -o truncate.so").exit_status != 0)
        GTEST_SKIP() << "mpicc is not usable";
    const ProcessResult result = launch_ranks(2,
                                              "[ $R = 1 ] && export LD_PRELOAD=$PWD/truncate.so "
                                              "ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0",
                                              single_transfer);
    EXPECT_EQ(result.exit_status, 1) << result.standard_error;
    EXPECT_THAT(load_column("hosts", "reason"), ElementsAre("", HasSubstr("invalid message between ranks")));
    EXPECT_EQ(directory.read_file("good"), "simulated-0\n");
}

TEST_F(FleetMpi, SkipsRemainingPairsAfterAnInterruption) {
    // Rank 1 stalls the pairs for rank 0's timeout of 30 s. The checkpoint is saved just before they start.
    const ProcessResult result = launch_ranks(2,
                                              "[ $R = 1 ] && export FERRY_FAULT=stall FERRY_TIMEOUT=1s\n"
                                              "(wait_for_file fleet.json && sleep 1 && kill -TERM $$) &",
                                              single_transfer + "--pairs --pair-size 4K");
    EXPECT_TRUE(load_report().interrupted) << result.standard_error;
    EXPECT_THAT(load_column("host_pairs", "skip_cause"), testing::Each(testing::AnyOf("", "interrupted")));
    EXPECT_THAT(load_column("host_pairs", "status"), testing::Each(testing::AnyOf("ok", "skipped")));
    EXPECT_EQ(directory.read_file("bad"), "simulated-1\n");
    EXPECT_EQ(directory.read_file("good"), "");
}

TEST_F(FleetMpi, ExitsOnASignalWhileMpiStartsAndForksWorkersWithNoSignalBlocked) {
    // Rank 1 never starts MPI. Rank 0 handles SIGTERM, which is bit 14 of SigCgt, once it has its workers.
    const ProcessResult result =
        launch_ranks(2,
                     "[ $R = 1 ] && exec sleep 60\n"
                     "(until grep -q 'SigCgt.*[4-7c-f]...$' /proc/$$/status; do sleep 0.1; done\n"
                     " for worker in $(tr ' ' '\\n' < /proc/$$/task/$$/children | tail -2); do\n"
                     "     grep SigBlk /proc/$worker/status\n"
                     " done > masks; kill -TERM $$) &",
                     "--deadline 1m");
    EXPECT_EQ(result.exit_status, 130) << result.standard_error;
    EXPECT_THAT(directory.read_file("masks"), testing::MatchesRegex("(SigBlk:\t0+\n){2}"));
}

TEST_F(FleetMpi, FailsIfAllCasesOfASelectionAreWaived) {
    const ProcessResult result = launch_ranks(
        2, "",
        single_transfer +
            "--case bandwidth --case multinode_bisect --pair-memory host --pair-size 4K --samples 1");
    EXPECT_EQ(result.exit_status, 1) << result.standard_error;
    EXPECT_THAT(load_column("host_pairs", "memory"), ElementsAre("", "host", "host"));
    EXPECT_THAT(get_evidence(load_report(), "case-not-measured", Severity::fail),
                testing::StartsWith("--case multinode_bisect measured nothing"));
}

TEST_F(FleetMpi, SavesCheckpointBeforeMeasuringPairs) {
    // Rank 1 stalls the pairs, so that they are still running when the signal arrives.
    const ProcessResult result = launch_ranks(3,
                                              "[ $R = 1 ] && export FERRY_FAULT=stall FERRY_TIMEOUT=1s\n"
                                              "[ $R = 0 ] && (wait_for_file fleet.json && kill -KILL $$) &",
                                              single_transfer + "--pairs --pair-size 4K");
    EXPECT_NE(result.exit_status, 0);
    EXPECT_EQ(directory.read_file("bad"), "simulated-1\n");
    EXPECT_THAT(load_column("hosts", "status"), ElementsAre("ok", "timeout", "ok"));
    EXPECT_EQ(list_good_hosts(load_report()), "");
}

TEST_F(FleetMpi, RejectsALaunchInWhichEachTaskIsItsOwnJob) {
    directory.write_file("good", "old\n");
    const ProcessResult other_task = launch_ranks(1, "export SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=1", "");
    EXPECT_EQ(other_task.exit_status, 2);
    EXPECT_EQ(directory.read_file("good"), "old\n");
    const ProcessResult first_task =
        launch_ranks(1, "export SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0", "-o fleet.prom");
    EXPECT_EQ(first_task.exit_status, 2);
    EXPECT_THAT(first_task.standard_error, HasSubstr("SLURM_STEP_NUM_TASKS is 4, but MPI has 1 rank"));
    EXPECT_EQ(directory.read_file("good"), "");
    EXPECT_THAT(directory.read_file("fleet.prom"), testing::ContainsRegex("ferry_verdict.* 2\n"));
}

TEST_F(FleetMpi, ReportsBadInputOnceAndMeasuresNothing) {
    directory.write_file("used/old.json", "{}");
    for (const char* arguments :
         {"--rounds 0", "--rounds 2", "-e '1 1 C0 X0 G0'", "--keep used", "-o good"}) {
        const ProcessResult result = launch_ranks(2, "", arguments);
        EXPECT_EQ(result.exit_status, 2) << arguments;
        EXPECT_EQ(result.standard_output, "");
        EXPECT_NE(result.standard_error.find("ferry-fleet: "), std::string::npos);
        EXPECT_EQ(result.standard_error.find("ferry-fleet: "), result.standard_error.rfind("ferry-fleet: "))
            << result.standard_error;
    }
}

}  // namespace
}  // namespace ferry::test
