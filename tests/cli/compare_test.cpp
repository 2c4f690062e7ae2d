#include <fmt/format.h>

#include <set>

#include "core/strings.h"
#include "report/render.h"
#include "support/errors.h"
#include "support/subprocess.h"
#include "support/temporary_directory.h"

namespace ferry::test {
namespace {

class CompareCommand : public testing::Test {
protected:
    [[nodiscard]] ProcessResult run_in_directory(const std::string& line) const {
        return run_shell(fmt::format("cd '{}'; {}", directory.get_path().string(), line));
    }
    TemporaryDirectory directory;
};

TEST_F(CompareCommand, RoundTripsAndComparesEqualForEveryCommand) {
    for (const char* command : {"check --sim node2", "run --sim node1 -e '2 1 C0 D0 G0 C0 D0 G0' -s 4K,8K",
                                "preset a2a --sim node8 --gpus 0,1 -s 4K", "latency --sim node1 --samples 20",
                                "stream --device host --duration 50ms", "window host -s 4K",
                                "effects false-sharing", "topo --sim node8", "doctor --sim node8"}) {
        const ProcessResult first = run_in_directory(fmt::format("ferry {} -o a.json", command));
        ASSERT_EQ(first.exit_status, 0) << command << first.standard_error;
        EXPECT_EQ(run_in_directory("ferry report a.json").standard_output, first.standard_output) << command;
        EXPECT_EQ(run_in_directory("ferry report a.json --format json").standard_output,
                  directory.read_file("a.json"))
            << command;
        const ProcessResult same = run_in_directory("ferry compare a.json a.json");
        EXPECT_EQ(same.exit_status, 0) << command;
        EXPECT_THAT(
            same.standard_output,
            testing::ContainsRegex("OK: 0 worse, 0 better and [1-9][0-9]* the same.*0 missing, 0 added"))
            << command;

        // node-exporter rejects a file with a duplicate series.
        const std::string metrics =
            run_in_directory("ferry report a.json --format prometheus").standard_output;
        std::set<std::string_view> series;
        for (const std::string_view line : split_string(trim_whitespace(metrics), '\n')) {
            EXPECT_THAT(std::string(line),
                        testing::MatchesRegex(
                            "# (HELP|TYPE) .*|ferry_[a-z0-9_]+\\{([a-z_]+=\"[^\"]*\",?)+\\} [0-9.e+-]+"));
            EXPECT_TRUE(series.insert(line.substr(0, line.rfind(' '))).second) << line;
        }
    }
}

// Each released schema has a file here, which is never regenerated.
TEST(SavedResult, OpensWithAllRowsForEveryReleasedSchema) {
    const Report report = read_report(read_input_file("tests/saved/0.1.0/results/schema-1.json", 1_MiB));
    EXPECT_EQ(report.devices.size(), 3);
    EXPECT_EQ(report.tables.at(0).rows.size(), 19);
    EXPECT_EQ(report.verdict(), Verdict::fail);
    EXPECT_THAT(render_text(report),
                AllOf(testing::ContainsRegex("H2D pinned .copy engine. +13.7 +57.6 +24%"),
                      HasSubstr("trained at x4 of x16; 43.2 GB/s lost")));
}

TEST_F(CompareCommand, FailsOnRegressionAndListsConfigurationDifferences) {
    ASSERT_EQ(run_in_directory(
                  "ferry check --sim node8 --gpus 2,3 -o old.json; ferry check --sim node8-narrow --gpus 2,3 "
                  "-o new.json")
                  .exit_status,
              1);
    const ProcessResult worse = run_in_directory("ferry compare old.json new.json");
    EXPECT_EQ(worse.exit_status, 1);
    EXPECT_THAT(
        worse.standard_output,
        AllOf(HasSubstr("SIMULATED"), HasSubstr("GPU 3, NUMA 0, H2D pinned (copy engine)"),
              HasSubstr("0.25x"), testing::ContainsRegex("GPU 3 link_now +PCIe Gen5 x16 +PCIe Gen5 x4")));
    EXPECT_EQ(run_in_directory("ferry compare new.json old.json new.json").exit_status, 0);
    EXPECT_EQ(run_in_directory("ferry check --sim node8 --gpus 2,3 --baseline old.json").exit_status, 0);
    EXPECT_EQ(run_in_directory(
                  "ferry doctor --sim node8 -o a.json; ferry doctor --sim node8-narrow -o b.json; ferry "
                  "compare a.json b.json | grep 'link-width *no fault *fail'")
                  .exit_status,
              0);
}

TEST_F(CompareCommand, BaselineComparesSelectedGpusAndNamesMissingOnes) {
    ASSERT_EQ(run_in_directory("ferry check --sim node8 --gpus 0-2 -o three.json").exit_status, 0);
    const ProcessResult selected =
        run_in_directory("ferry check --sim node8 --gpus 1,2 --baseline three.json -o two.json");
    EXPECT_EQ(selected.exit_status, 0) << selected.standard_output;
    EXPECT_THAT(selected.standard_output,
                testing::ContainsRegex("OK: .* 0 missing, 0 added, [0-9]+ excluded"));
    EXPECT_EQ(run_in_directory("ferry check --sim node8 --gpus 1,2 --baseline two.json").exit_status, 0);

    for (const char* command : {"compare three.json two.json", "check --sim node1 --baseline three.json"}) {
        const ProcessResult lost = run_in_directory(fmt::format("ferry {}", command));
        EXPECT_EQ(lost.exit_status, 1) << command;
        EXPECT_THAT(lost.standard_output, testing::ContainsRegex("failure \\[missing\\] GPU [01] is missing"))
            << command;
        EXPECT_LT(std::ranges::count(lost.standard_output, '\n'), 60) << lost.standard_output;
    }
}

TEST_F(CompareCommand, RejectsIncompleteBaseline) {
    std::ignore = run_in_directory(
        "ferry check --sim node1 -o good.json; ferry check --sim node1 --dry-run -o dry.json;"
        "ferry check --sim node1 --fault flip -o flip.json;"
        "sed 's/\"interrupted\": false/\"interrupted\": true/' good.json >cut.json");
    for (const char* name : {"dry", "flip", "cut"}) {
        const ProcessResult rejected =
            run_in_directory(fmt::format("ferry check --sim node1 --baseline {}.json", name));
        EXPECT_EQ(rejected.exit_status, 2) << name;
        EXPECT_THAT(rejected.standard_error, HasSubstr("cannot be a baseline"));
    }
    EXPECT_EQ(run_in_directory("ferry compare good.json dry.json").exit_status, 2);
    EXPECT_EQ(run_in_directory("ferry compare dry.json flip.json").exit_status, 2);
    EXPECT_EQ(run_in_directory("ferry compare flip.json flip.json").exit_status, 1);
}

TEST_F(CompareCommand, FailsInEveryOutputWhenPlanTransfersAreSkipped) {
    for (const char* host_line : {"", "-e '1 1 C0 C0 C0'"}) {
        const std::string command =
            fmt::format("ferry run --sim node2 -s 4K -e '1 4 G0 G0 G1' {}", host_line);
        const ProcessResult skipped = run_in_directory(command + " --format json >skip.json");
        EXPECT_EQ(skipped.exit_status, 3);
        EXPECT_THAT(directory.read_file("skip.json"),
                    AllOf(HasSubstr(R"("verdict": "fail")"), HasSubstr("not-measured")));
        EXPECT_EQ(run_in_directory("ferry report skip.json").exit_status, 3);
    }
}

TEST_F(CompareCommand, RejectsIncomparableFiles) {
    ASSERT_EQ(run_in_directory(
                  "ferry run --sim node1 -e '1 1 C0 C0 C0' -s 4K -o sim.json; ferry run -e '1 1 C0 C0 C0' -s "
                  "4K -o real.json; ferry doctor -o doctor.json; "
                  "head -c 500 real.json >cut.json; sed 's/\"schema\": 1/\"schema\": 2/' real.json "
                  ">newer.json; echo '[]' >other.json")
                  .exit_status,
              0);
    for (const auto& [file, expected_message] : {std::pair("sim", "sim.json is simulated"),
                                                 {"cut", "cut.json: truncated"},
                                                 {"newer", "schema is 2"},
                                                 {"other", "not a ferry result"},
                                                 {"doctor", "no row in common"},
                                                 {"absent", "cannot read"}}) {
        const ProcessResult rejected = run_in_directory(fmt::format("ferry compare real.json {}.json", file));
        EXPECT_EQ(rejected.exit_status, 2) << file;
        EXPECT_THAT(rejected.standard_error, HasSubstr(expected_message));
    }
}

TEST_F(CompareCommand, ReplacesPrometheusFileOnFailure) {
    const std::string command = "ferry run --sim node1 -e '1 1 C0 D0 G0' -s 4K -o m.prom";
    EXPECT_EQ(run_in_directory(command + "; " + command + " --fault flip").exit_status, 1);
    EXPECT_THAT(directory.read_file("m.prom"),
                AllOf(testing::ContainsRegex("ferry_verdict\\{[^}]*simulated=\"true\"[^}]*\\} 2"),
                      Not(HasSubstr("bytes_per_second"))));
}

TEST_F(CompareCommand, MatchesRowsByIdentityInAnyOrder) {
    const ProcessResult result = run_in_directory(
        "ferry run --sim node1 -s 64K -e '1 1 C0 D0 G0' -e '2 1 C0 D0 G0 C0 D0 G0' -e '1 1 G0 D0 G0' -o "
        "a.json >/dev/null;"
        "ferry run --sim node1 -s 64K -e '2 1 C0 D0 G0 C0 D0 G0' -e '1 1 G0 D0 C0' -e '1 1 C0 D0 G0' -o "
        "b.json >/dev/null; ferry compare a.json b.json");
    EXPECT_EQ(result.exit_status, 0);
    EXPECT_THAT(result.standard_output,
                AllOf(HasSubstr("0 worse, 0 better and 4 the same"), HasSubstr("1 missing, 1 added")));
}

}  // namespace
}  // namespace ferry::test
