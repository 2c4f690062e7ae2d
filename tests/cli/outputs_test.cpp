#include <fmt/format.h>

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "support/errors.h"
#include "support/subprocess.h"
#include "support/temporary_directory.h"

namespace ferry::test {
namespace {

class Outputs : public testing::Test {
protected:
    Outputs() { directory.write_file("p.cfg", "1 1 C0 D0 G0\n"); }

    /// In `script`, $RUN is a quick simulated run of p.cfg.
    [[nodiscard]] ProcessResult run_script(const std::string& script) const {
        return run_shell(fmt::format("cd '{}'; RUN='ferry run --sim node1 p.cfg -s 4K'\n{}",
                                     directory.get_path().string(), script));
    }

    [[nodiscard]] std::map<std::string, std::string> read_all_files() const {
        std::map<std::string, std::string> contents;
        for (const auto& entry : std::filesystem::recursive_directory_iterator(directory.get_path()))
            contents[entry.path()] = entry.is_regular_file() ? directory.read_file(entry.path()) : "";
        return contents;
    }

    /// Returns the line of ferry_verdict.
    [[nodiscard]] std::string read_verdict_series(const std::string& file) const {
        const std::string metrics = directory.read_file(file);
        const std::size_t start = metrics.find("\nferry_verdict{") + 1;
        return metrics.substr(start, metrics.find('\n', start) - start);
    }

    TemporaryDirectory directory;
};

TEST_F(Outputs, RejectsOutputThatIsInputOrOtherOutput) {
    ASSERT_EQ(
        run_script(
            "mkdir f one empty; for h in a b c; do FERRY_HOST=$h $RUN -o f/$h.json; done; cp f/a.json one\n"
            "ln p.cfg hard; ln -s p.cfg soft; ln -s new.csv dangling; ln -s f g; head -c 4096 /dev/zero "
            ">w.bin")
            .exit_status,
        0);
    const auto expected_files = read_all_files();
    for (const auto& [command, cause] : std::vector<std::pair<std::string, std::string>>{
             {"$RUN -o ./p.cfg --format prometheus", "-o ./p.cfg is the same file as the plan p.cfg"},
             {"$RUN -o hard", "same file as the plan"},
             {"$RUN -o soft --format line", "same file as the plan"},
             {"$RUN --format line >>p.cfg", "standard output is the same file as the plan"},
             {"ferry run - -o hard <p.cfg", "same file as standard input"},
             {"ferry run - <p.cfg >>hard", "standard output is the same file as standard input"},
             {"$RUN -o new.json -o f/../new.json", "same file as -o"},
             {"ferry check --baseline f/a.json -o g/a.json", "same file as --baseline"},
             {"ferry check --baseline f -o f/d.json", "would be read as a result"},
             {"ferry compare f/a.json f/b.json -o f/b.json", "same file as the result f/b.json"},
             {"ferry report f -o g/c.json", "same file as the result f/c.json"},
             {"ferry report one -o one/copy.json", "would be read as a result"},
             {"ferry report f --bad-hosts list --good-hosts list", "same file as --good-hosts"},
             {"ferry stream --duration .1 --log new.csv -o dangling", "same file as --log"},
             {"ferry stream --duration .1 --binary w.bin --log w.bin", "same file as --binary"},
             {"ferry stream --duration .1 --sim node1 --log f/a.json", "not a ferry log"},
             {"ferry latency --raw new.csv -o new.csv", "same file as --raw"},
             {"ferry latency --raw w.bin >>w.bin", "same file as standard output"},
             {"ferry preset rsweep --save new -o new", "same file as --save"},
             {"ferry window file:w.bin -o w.bin --format text", "same file as the window"},
             {"ferry check --device card:0000:ff:1f.7 --profile hard -o soft", "same file as --profile"},
             {"ferry doctor --save empty -o empty/report.json", "would add the host name to --save empty"}}) {
        const ProcessResult result = run_script(command);
        EXPECT_EQ(result.exit_status, 2) << command;
        EXPECT_THAT(result.standard_error, HasSubstr(cause)) << command;
        ASSERT_EQ(read_all_files(), expected_files) << command;
    }
    EXPECT_EQ(
        run_script(
            "ferry report f -o f/all.json && ferry report f -o f/all.json -o /dev/null --bad-hosts /dev/null")
            .exit_status,
        0);
}

TEST_F(Outputs, CreatesAndChangesNoFileIfRunIsRejected) {
    directory.write_file("old.csv", "original");
    const auto expected_files = read_all_files();
    for (const char* command :
         {"ferry stream --sim node1 --device gpu:5 --log new.csv -o old.csv",
          "ferry stream --sim node1 --gpus 5 --log new.csv",
          "ferry stream --device host --block 100 --log new.csv",
          "ferry latency --sim node1 --paths none --raw new.csv -o new.json",
          "ferry latency --sim node1 --device gpu:5 --raw old.csv",
          "ferry preset sweep --sim node1 -s 4K,8K --save new.cfg",
          "ferry preset rsweep --sim node1 --gpus 5 --save old.csv", "ferry doctor --sim node1 --save new"}) {
        EXPECT_EQ(run_script(command).exit_status, 2) << command;
        ASSERT_EQ(read_all_files(), expected_files) << command;
    }
}

TEST_F(Outputs, SelectsFormatForEachOutput) {
    const ProcessResult result = run_script("$RUN -o r.json -o r.prom -o r.csv --format line");
    EXPECT_THAT(result.standard_output, testing::MatchesRegex("OK: 1 transfer [^\n]* \\[SIMULATED\\]\n"));
    EXPECT_EQ(nlohmann::json::parse(directory.read_file("r.json"))["verdict"], "ok");
    EXPECT_THAT(read_verdict_series("r.prom"), testing::EndsWith("} 0"));
    EXPECT_THAT(directory.read_file("r.csv"), StartsWith("test,"));
    EXPECT_THAT(run_script("$RUN -o r.out --format json").standard_output, StartsWith("ferry run on"));
    EXPECT_THAT(directory.read_file("r.out"), StartsWith("{"));
}

TEST_F(Outputs, WritesRemainingOutputsIfOneFails) {
    const ProcessResult result = run_script("$RUN -o /dev/full -o r.json");
    EXPECT_EQ(result.exit_status, 1);
    EXPECT_THAT(result.standard_output, HasSubstr("OK: 1 transfer"));
    EXPECT_EQ(nlohmann::json::parse(directory.read_file("r.json"))["verdict"], "ok");
}

TEST_F(Outputs, KeepsFilesAndExitStatusIfStandardStreamsAreClosed) {
    // Descriptor 4 is a pipe whose only reader has been closed.
    ASSERT_EQ(run_script("mkfifo pipe").exit_status, 0);
    for (const char* redirection : {">&4 2>&4", ">&- 2>&-"}) {
        for (const auto& [fault, expected_status] : {std::pair{"none", 0}, {"flip", 1}}) {
            const ProcessResult result = run_script(fmt::format(
                "rm -f r.json; exec 3<>pipe 4>pipe 3<&-; $RUN --fault {} -o r.json {}", fault, redirection));
            EXPECT_EQ(result.exit_status, expected_status) << redirection;
            EXPECT_EQ(nlohmann::json::parse(directory.read_file("r.json"))["verdict"],
                      expected_status == 0 ? "ok" : "fail");
        }
    }
}

TEST_F(Outputs, AppendsToRedirectedDescriptor) {
    directory.write_file("log", "earlier\n");
    EXPECT_EQ(run_script("$RUN -o /dev/stderr --format line 2>>log && $RUN -o /dev/fd/3 --format line 3>>log")
                  .exit_status,
              0);
    EXPECT_THAT(directory.read_file("log"), testing::MatchesRegex("earlier\n(OK: [^\n]*\n){2}"));
}

TEST_F(Outputs, PrintsFindingOnceIfStreamsAreJoined) {
    const std::string command = "ferry run --sim node1 -e '1 200 G0 G0 G0' -s 4K";
    EXPECT_EQ(run_script(command + " 2>&1 | grep -c '^warning'").standard_output, "1\n");
    EXPECT_EQ(run_script(command + " --format line 2>&1 | wc -l").standard_output, "1\n");
    EXPECT_THAT(run_script(command + " -o r.json").standard_error, StartsWith("warning"));
}

TEST_F(Outputs, WritesFailingVerdictIfRunCannotStart) {
    for (const char* command :
         {"$RUN -o s.prom --gpus 5", "$RUN --samples many -o s.prom", "$RUN -os.prom --timeout",
          "$RUN --bogus --output=s.prom", "ferry -o s.prom chekc", "ferry run missing.cfg -o s.prom",
          "FERRY_SIM=none $RUN -o s.prom", "$RUN -o s.prom -o r.xlsx", "$RUN -o s.prom --device opencl"}) {
        ASSERT_EQ(run_script("$RUN -o s.prom").exit_status, 0);
        EXPECT_GE(run_script(command).exit_status, 2) << command;
        EXPECT_THAT(read_verdict_series("s.prom"), testing::EndsWith("} 2")) << command;
        EXPECT_THAT(directory.read_file("s.prom"), HasSubstr("\nferry_timestamp_seconds{")) << command;
    }
    EXPECT_THAT(run_script("$RUN --gpus 5 --format line").standard_output,
                testing::MatchesRegex("FAIL: [^\n]*5[^\n]*\n"));
}

TEST_F(Outputs, AppendsStartFailureToLogAndKeepsPossibleInput) {
    directory.write_file("log", "first\nsecond\n");
    EXPECT_EQ(run_script("$RUN --bogus --format line >>log").exit_status, 2);
    EXPECT_THAT(directory.read_file("log"), StartsWith("first\nsecond\nFAIL: "));
    EXPECT_EQ(run_script("$RUN --bogus --format prometheus -o p.cfg").exit_status, 2);
    EXPECT_EQ(directory.read_file("p.cfg"), "1 1 C0 D0 G0\n");
}

TEST_F(Outputs, KeepsMetricsAndPlanInDryRun) {
    ASSERT_EQ(run_script("$RUN --fault flip -o s.prom").exit_status, 1);
    const std::string expected_metrics = directory.read_file("s.prom");
    EXPECT_EQ(run_script("$RUN --dry-run -o s.prom").exit_status, 0);
    EXPECT_EQ(run_script("$RUN --dry-run --bogus -o s.prom").exit_status, 2);
    EXPECT_EQ(directory.read_file("s.prom"), expected_metrics);
    EXPECT_EQ(run_script("ferry preset rsweep --sim node1 --tests 1 --dry-run --save p.cfg").exit_status, 0);
    EXPECT_EQ(directory.read_file("p.cfg"), "1 1 C0 D0 G0\n");
}

TEST_F(Outputs, LabelsSeriesWithFileAndSelection) {
    ASSERT_EQ(run_script("$RUN -o a.prom && $RUN --gpus 0 --verify off -o b.prom").exit_status, 0);
    EXPECT_EQ(read_verdict_series("a.prom"),
              R"(ferry_verdict{command="run",simulated="true",output="a",plan="p.cfg"} 0)");
    EXPECT_THAT(read_verdict_series("b.prom"), HasSubstr(R"(verify="off",gpus="0",output="b")"));
}

TEST_F(Outputs, KeepsModeOfExistingDirectoryWhenSavingSysroot) {
    EXPECT_EQ(run_script(
                  "mkdir -m 700 d; cd d; ferry doctor --save . >/dev/null; stat -c %a .; ls -Ad proc .ferry*")
                  .standard_output,
              "700\nproc\n");
}

}  // namespace
}  // namespace ferry::test
