#include <fmt/format.h>

#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "support/errors.h"
#include "support/subprocess.h"
#include "support/temporary_directory.h"

namespace ferry::test {
namespace {

TEST(Options, AcceptsOptionsBeforeCommand) {
    const ProcessResult result =
        run_shell("ferry --sim node1 --samples 2 -s 4K --format json run -e '1 1 C0 D0 G0'");
    ASSERT_EQ(result.exit_status, 0) << result.standard_error;
    const auto row = nlohmann::json::parse(result.standard_output)["tables"][0]["rows"][0];
    EXPECT_EQ(row["samples"], 2);
    EXPECT_EQ(row["bytes"], 4096);
    EXPECT_THAT(run_shell("ferry --dry-run preset --sim node2 p2p").standard_output,
                HasSubstr("ferry preset p2p on"));
    // The first "stream" is a value.
    EXPECT_THAT(
        run_shell("timeout 60 ferry --table stream --duration 0.1s stream --sim node1").standard_output,
        StartsWith("direction,"));
}

TEST(Options, AcceptsCheckOptionsWithoutCommand) {
    const TemporaryDirectory directory;
    const ProcessResult result = run_shell(
        "cd " + directory.get_path().string() +
        "; ferry --sim node1 --explain --table sums -o a.json && ferry --sim node1 --baseline a.json");
    EXPECT_EQ(result.exit_status, 0) << result.standard_error;
    EXPECT_THAT(result.standard_output, AllOf(StartsWith("path,sum,"), HasSubstr("a.json")));
    EXPECT_THAT(run_shell("ferry report " + (directory.get_path() / "a.json").string() + " --table PATHS")
                    .standard_output,
                HasSubstr(",expected_bytes_per_s,"));
}

TEST(Options, RejectsInapplicableOrAmbiguousOptions) {
    for (const auto& [command, cause] : std::vector<std::pair<std::string, std::string>>{
             {"ferry --sim node8 window host", "--sim does not apply to window"},
             {"ferry --fault flip effects", "--fault does not apply to effects"},
             {"ferry --verify off stream --duration 0.1s", "--verify"},
             {"FERRY_SIM=node8 ferry window host", "FERRY_SIM is set"},
             {"FERRY_FAULT=flip ferry window host", "FERRY_FAULT is set"},
             {"FERRY_FAULT=drop ferry effects", "FERRY_FAULT is set"},
             {"ferry doctor --gpus 0", "--gpus"},
             {"ferry doctor --dry-run", "--dry-run"},
             {"ferry check --device host --gpus 0", "--gpus does not apply"},
             {"ferry topo --sysroot / --gpus 0", "--gpus does not apply"},
             {"ferry check --threshold 10", "--threshold needs --baseline"},
             {"ferry check --table changes", "--table changes needs --baseline"},
             {"ferry check --table paths --format json", "--table applies to CSV only"},
             {"ferry preset p2p --steps 4", "--steps applies to a range"},
             {"ferry effects --list --format json", "--list takes no other"},
             {"ferry compare a b --threshold 0.05", "write 5% or 0.05%"},
             {"ferry run -e '1 1 C0 C0 C0' --size 4,096", "--size: '4,096' is ambiguous"},
             {"ferry latency --sizes 1,024", "--sizes: '1,024' is ambiguous"},
             {"ferry stream --block 4,096", "--block: size '4,096' is ambiguous"},
             {"ferry fleet", "ferry-fleet"},
             {"ferry help straem", "did you mean stream?"}}) {
        const ProcessResult result = run_shell(command);
        EXPECT_EQ(result.exit_status, 2) << command;
        EXPECT_THAT(result.standard_error, HasSubstr(cause)) << command;
    }
}

TEST(Options, NamesFlagInErrorsOfLibrary) {
    const std::map<std::string, std::vector<std::string>> flags_by_command{
        {"check", {"--samples", "--passes", "--warmups", "--expect-gpus"}},
        {"doctor", {"--expect-gpus"}},
        {"preset schmoo", {"--local", "--remote", "--max-workers"}},
        {"preset pcopy", {"--workers", "--min-peers", "--max-peers"}},
        {"preset sweep",
         {"--cpu-workers", "--min-transfers", "--max-transfers", "--min-hops", "--max-hops", "--tests"}},
        {"stream", {"--threads", "--banks"}},
        {"window host", {"--passes", "--threads"}}};
    for (const auto& [command, flags] : flags_by_command) {
        for (const std::string& flag : flags) {
            const ProcessResult result = run_shell(fmt::format("timeout 60 ferry {} {}=-1", command, flag));
            EXPECT_EQ(result.exit_status, 2) << command << flag;
            EXPECT_THAT(result.standard_error, StartsWith("ferry: " + flag + ':'));
        }
    }
}

TEST(Options, NamesFlagInHintsOfLibrary) {
    EXPECT_THAT(run_shell("ferry preset sweep --sim node1 --tests 1 -s 4K").standard_output,
                AllOf(HasSubstr("--tests or --time"), HasSubstr("--gpus 0,0"), Not(HasSubstr("option '"))));
}

TEST(Options, MapsEveryLibraryOptionToExistingFlag) {
    // Adjacent string literals are joined first, since the formatter may split one anywhere.
    std::istringstream names(run_shell(R"sh(
        find src -name '*.cpp' -o -name '*.cu' -o -name '*.h' | xargs cat | tr -d '\n' | sed 's/"  *"//g' |
            grep -oE "option '[a-z_]+'|check_option_range\( *.[a-z_]+\"," | grep -oE "[a-z_]+['\"]" | tr -d "'\"" | sort -u)sh")
                                 .standard_output);
    // Only the library and the variables of the TransferBench drop-in can set these.
    const std::set<std::string> options_without_flag{"fill_words", "order_index", "slice_unit", "unroll",
                                                     "worker_count_range"};
    auto result = nlohmann::json::parse(run_shell("ferry topo --sim node1 --format json").standard_output);
    std::vector<std::string> options;
    result["findings"].clear();
    for (std::string name; names >> name; options.push_back(name))
        result["findings"].push_back(
            {{"id", name}, {"severity", "info"}, {"subject", "host"}, {"evidence", "option '" + name + "'"}});
    ASSERT_GT(options.size(), 50);

    const TemporaryDirectory directory;
    const ProcessResult run =
        run_shell("ferry report --format json " + directory.write_file("r.json", result.dump()));
    ASSERT_EQ(run.exit_status, 0) << run.standard_error;
    const std::string help =
        run_shell(
            "for command in check latency stream window effects doctor report 'preset schmoo' 'preset pcopy' "
            "'preset sweep'; do ferry help $command; done | grep -E '^ {2,10}-' | tr , ' '")
            .standard_output;
    const auto findings = nlohmann::json::parse(run.standard_output)["findings"];
    ASSERT_EQ(findings.size(), options.size());
    for (const auto& finding : findings) {
        const std::string name = finding["id"];
        const std::string text = finding["evidence"];
        if (options_without_flag.contains(name))
            EXPECT_EQ(text, "option '" + name + "'");
        else
            EXPECT_THAT(help, HasSubstr(' ' + text + ' ')) << name;
    }
}

TEST(Options, KeepsUserTextThatResemblesLibraryOption) {
    const TemporaryDirectory directory;
    EXPECT_THAT(run_shell("ferry run \"option 'size'.cfg\"").standard_error, HasSubstr("option 'size'.cfg"));
    const std::string path = directory.get_path() / "option 'gpus'.cfg";
    const std::string result_path = directory.get_path() / "r.json";
    const ProcessResult run = run_shell(fmt::format(
        R"(ferry preset sweep --sim node2 --tests 1 -s 4K --save "{}" -o {})", path, result_path));
    EXPECT_THAT(run.standard_output, AllOf(HasSubstr(path), HasSubstr("--tests or --time")));
    EXPECT_THAT(run_shell("ferry report " + result_path).standard_output, HasSubstr(path));
}

TEST(Options, PrintsSameTextForHelpCommandAndFlag) {
    for (const std::string command : {"", "stream", "preset p2p"}) {
        const ProcessResult result = run_shell("ferry help " + command);
        EXPECT_THAT(result.standard_output, testing::ContainsRegex("ferry " + command + " ?.OPTIONS"));
        EXPECT_EQ(result.standard_output, run_shell("ferry " + command + " --help").standard_output);
    }
}

TEST(Options, PrintsNoticeIfVariableSelectsSimulation) {
    const std::string command = "FERRY_SIM=node1 ferry run -e '1 1 C0 D0 G0' -s 4K";
    const ProcessResult result = run_shell(command + " | tail -1");
    EXPECT_THAT(result.standard_error, HasSubstr("FERRY_SIM=node1 is set"));
    EXPECT_THAT(result.standard_output, HasSubstr("SIMULATED"));
    EXPECT_EQ(run_shell(command + " --sim node1").standard_error, "");
}

}  // namespace
}  // namespace ferry::test
