// Files written by release 0.1.0 must remain readable. The files under 0.1.0/ are never regenerated.

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "backends/card/profile.h"
#include "support/errors.h"
#include "support/subprocess.h"
#include "support/temporary_directory.h"

namespace ferry::test {
namespace {

using Json = nlohmann::json;

const Path release_directory = "tests/saved/0.1.0";

std::string read_fixture(const Path& name) { return read_input_file(release_directory / name, 1_MiB); }

/// Expects every key of the object `expected` in `actual`, with an equal value.
void expect_keys_kept(const Json& expected, const Json& actual) {
    for (const auto& [key, value] : expected.items()) EXPECT_EQ(actual.value(key, Json()), value) << key;
}

void expect_rows_kept(const Json& expected, const Json& actual) {
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t index = 0; index < expected.size(); ++index)
        expect_keys_kept(expected[index], actual[index]);
}

/// Returns null if no element of `array` has `value` at `key`.
Json find_element(const Json& array, const char* key, const Json& value) {
    for (const Json& element : array) {
        if (element.at(key) == value) return element;
    }
    return {};
}

/// Omits the text of each finding, which a later release may reword.
std::set<Json> get_finding_keys(const Json& result) {
    std::set<Json> keys;
    for (const Json& finding : result.at("findings"))
        keys.insert(Json::array({finding.at("id"), finding.at("severity"), finding.at("device")}));
    return keys;
}

class ReleasedResult : public testing::TestWithParam<std::string> {
protected:
    const Path name = Path("results") / (GetParam() + ".json");
    const std::string path = release_directory / name;
    const Json saved = Json::parse(read_fixture(name));

    [[nodiscard]] std::string render_result(const std::string& options) const {
        const ProcessResult run = run_shell(fmt::format("ferry report {} {}", path, options));
        EXPECT_LE(run.exit_status, 1) << options << '\n' << run.standard_error;
        EXPECT_GE(run.exit_status, 0) << options << '\n' << run.standard_error;
        return run.standard_output;
    }
};

TEST_P(ReleasedResult, LosesNoTableRowOrKey) {
    const Json opened = Json::parse(render_result("--format json"));
    EXPECT_EQ(opened.at("command"), saved.at("command"));
    EXPECT_EQ(opened.at("verdict"), saved.at("verdict"));
    expect_keys_kept(saved.at("settings"), opened.at("settings"));
    expect_rows_kept(saved.at("machine").at("devices"), opened.at("machine").at("devices"));

    Json machine = saved.at("machine");
    machine.erase("devices");
    // Parameters that do not concern data movement may be filtered out.
    if (machine.erase("kernel_command_line") > 0) {
        EXPECT_THAT(opened.at("machine").value("kernel_command_line", ""), HasSubstr("iommu=pt"));
    }
    expect_keys_kept(machine, opened.at("machine"));

    for (const Json& table : saved.at("tables")) {
        SCOPED_TRACE(table.at("id").dump());
        const Json opened_table = find_element(opened.at("tables"), "id", table.at("id"));
        ASSERT_FALSE(opened_table.is_null());
        expect_rows_kept(table.at("rows"), opened_table.at("rows"));
        for (const Json& column : table.at("columns"))
            EXPECT_FALSE(find_element(opened_table.at("columns"), "key", column.at("key")).is_null())
                << column;
    }
    EXPECT_TRUE(std::ranges::includes(get_finding_keys(opened), get_finding_keys(saved)))
        << opened["findings"];
}

TEST_P(ReleasedResult, RendersInEveryFormat) {
    const auto summary = saved.at("summary").get<std::string>();
    EXPECT_THAT(render_result("--format text"), HasSubstr(summary));
    EXPECT_THAT(render_result("--format html"), AllOf(StartsWith("<!DOCTYPE html>"), HasSubstr(summary)));
    EXPECT_THAT(render_result("--format prometheus"), HasSubstr("\nferry_verdict{"));
    for (const Json& table : saved.at("tables")) {
        const std::string csv = render_result("--format csv --table " + table.at("id").get<std::string>());
        EXPECT_GT(std::ranges::count(csv, '\n'), std::ssize(table.at("rows"))) << table.at("id");
    }
}

TEST_P(ReleasedResult, ComparesEqualToItself) {
    const ProcessResult run = run_shell(fmt::format("ferry compare {0} {0} --format json", path));
    ASSERT_THAT(run.exit_status, testing::AnyOf(0, 1)) << run.standard_error;
    const Json changes = Json::parse(run.standard_output).at("tables").at(0).at("rows");
    EXPECT_FALSE(changes.empty());
    for (const Json& row : changes) EXPECT_EQ(row.at("change"), "same") << row;
    // A comparison may repeat the failure that its input records.
    if (saved.at("verdict") != "fail") {
        EXPECT_EQ(run.exit_status, 0) << run.standard_error;
    }
}

INSTANTIATE_TEST_SUITE_P(Release010, ReleasedResult,
                         testing::Values("check", "check-baseline", "check-corrupt", "compare", "doctor",
                                         "doctor-tree", "effects", "fleet", "latency", "preset-a2a",
                                         "preset-p2p", "preset-pcopy", "preset-rsweep", "preset-rwrite",
                                         "preset-scaling", "preset-schmoo", "preset-sweep", "run", "schema-1",
                                         "stream", "topo", "window"),
                         [](const auto& test) {
                             std::string name = test.param;
                             std::ranges::replace(name, '-', '_');
                             return name;
                         });

TEST(ReleasedFiles, SavedTreeYieldsSameFindings) {
    const Json expected = Json::parse(read_fixture("results/doctor-tree.json"));
    const ProcessResult run =
        run_shell(fmt::format("ferry doctor --sysroot {}/tree --format json", release_directory.string()));
    ASSERT_EQ(run.exit_status, 1) << run.standard_error;
    const Json actual = Json::parse(run.standard_output);
    EXPECT_EQ(get_finding_keys(actual), get_finding_keys(expected));
    expect_rows_kept(expected.at("tables").at(0).at("rows"), actual.at("tables").at(0).at("rows"));
}

TEST(ReleasedFiles, StreamAppendsToSavedLog) {
    const TemporaryDirectory directory;
    const std::string old_log = read_fixture("soak.csv");
    const ProcessResult run = run_shell("ferry stream --device host --duration 100ms --interval 20ms --log " +
                                        directory.write_file("soak.csv", old_log));
    ASSERT_EQ(run.exit_status, 0) << run.standard_error;
    const std::string log = directory.read_file("soak.csv");
    ASSERT_THAT(log, StartsWith(old_log));
    // Each new line has the 11 columns of the old header.
    EXPECT_THAT(log.substr(old_log.size()),
                testing::MatchesRegex("([-0-9T:]+Z,[0-9.]+,h2d(,[0-9]+){6},false,\n)+"));
}

TEST(ReleasedFiles, LoadsSavedProfile) {
    const card::Profile profile = card::load_profile(release_directory / "profile.json");
    EXPECT_THAT(profile.ids, ElementsAre("10ee:6024", "10ee:6028", "10ee:6081"));
    EXPECT_EQ(profile.max_transfer_size, 1_MiB);
    EXPECT_EQ(profile.ring_page_count, 2);
    EXPECT_EQ(profile.setup.size(), 15);
    EXPECT_EQ(profile.from_card.size(), 2);
    EXPECT_EQ(profile.stop.size(), 8);
}

}  // namespace
}  // namespace ferry::test
