#include "report/schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <regex>
#include <set>

#include "core/strings.h"
#include "report/render.h"
#include "report/tables/check.h"
#include "support/errors.h"
#include "support/subprocess.h"
#include "support/temporary_directory.h"

namespace ferry::test {
namespace {

using KeySet = std::set<std::string>;

template <typename KeyType, typename Source>
constexpr bool can_set = requires(Record row, KeyType key, Source value) { row.set(key, value); };
static_assert(can_set<RateKey, Bandwidth> && can_set<CountKey, std::size_t> && can_set<TextKey, const char*>);
static_assert(!can_set<RateKey, double> && !can_set<CountKey, bool> && !can_set<Key<Status>, std::string>);

TEST(TypedKey, ReturnsStoredValueOrEmptyValue) {
    Record row;
    row.set(keys::bytes, 4_KiB).set(keys::status, Status::timeout).set(keys::min_s, std::optional<Seconds>());
    EXPECT_EQ(row.get(keys::bytes), 4_KiB);
    EXPECT_EQ(get_row_status(row), Status::timeout);
    EXPECT_FALSE(row.contains(keys::min_s));
    EXPECT_EQ(row.set("test", "not a number").get(keys::test), std::nullopt);
}

KeySet get_schema_keys(const TableSchema& schema) {
    KeySet names;
    for (const ColumnSchema& column : schema.columns)
        EXPECT_TRUE(names.emplace(column.key).second) << schema.id << " repeats " << column.key;
    return names;
}

/// Returns the keys in the last cell of the manual's row `name`, outside parentheses. "all of `x`" includes
/// those of the row `x`.
KeySet read_documented_keys(const std::string& manual, std::string_view name) {
    const std::size_t start = manual.find(fmt::format("\n| `{}` |", name));
    if (start == std::string::npos) return {};
    const std::string line = manual.substr(start, manual.find(" |\n", start) - start);
    const std::string cell = std::regex_replace(line.substr(line.rfind('|')), std::regex(R"(\([^)]*\))"), "");
    const std::regex key_pattern(R"((all of )?`(\w+)`)");
    KeySet names;
    for (std::sregex_iterator match(cell.begin(), cell.end(), key_pattern), end; match != end; ++match)
        names.merge((*match)[1].matched ? read_documented_keys(manual, match->str(2))
                                        : KeySet{match->str(2)});
    if (names.contains("status")) names.insert({"reason", "skip_cause"});
    return names;
}

TEST(TableSchema, MatchesKeysInManual) {
    const std::string manual = read_input_file("docs/output.md", 1_MiB);
    for (const char* command :
         {"check", "a2a", "scaling", "latency", "stream", "window", "effects", "topo", "doctor", "fleet"}) {
        for (const std::string& id : list_table_ids(command))
            EXPECT_EQ(read_documented_keys(manual, id), get_schema_keys(*find_schema(id))) << id;
    }
}

void expect_rows_match_schemas(const Report& report, const std::string& command) {
    for (const Table& table : report.tables) {
        ASSERT_THAT(list_table_ids(command), testing::Contains(table.id));
        const KeySet valid_keys = get_schema_keys(*find_schema(table.id));
        KeySet used_keys;
        for (const Record& row : table.rows) {
            for (const auto& [key, value] : row.fields()) used_keys.insert(key);
        }
        for (const View& view : table.views) used_keys.insert(view.keys.begin(), view.keys.end());
        EXPECT_THAT(used_keys, testing::IsSubsetOf(valid_keys)) << table.id;
    }
}

TEST(TableSchema, CoversEveryRowOfEveryCommand) {
    for (const std::string arguments :
         {"check --sim node8-narrow --gpus 2,3 --explain --baseline tests/saved/0.1.0/results/check.json",
          "check --sim node2 --dry-run", "run --sim node1 -s 4K -e '2 1 C0 D0 G0 C0 D0 G0' --fault flip",
          "preset a2a --sim node8 --gpus 0,1 -s 4K", "preset p2p --sim node2 -s 4K",
          "preset scaling --sim node1 -s 4K", "latency --sim node1 --samples 20",
          "stream --device host --duration 50ms --fault flip", "window host -s 4K", "effects false-sharing",
          "topo --sim node8 --explain", "doctor --sim node8-narrow",
          "compare tests/saved/0.1.0/results/check.json tests/saved/0.1.0/results/check-corrupt.json"}) {
        SCOPED_TRACE(arguments);
        const ProcessResult result = run_shell(fmt::format("ferry {} --format json", arguments));
        ASSERT_LE(result.exit_status, 1) << result.standard_error;
        const auto words = split_string(arguments, ' ');
        expect_rows_match_schemas(read_report(result.standard_output),
                                  std::string(words[words[0] == "preset" ? 1 : 0]));
    }
    const TemporaryDirectory directory;
    const std::string merge_command = fmt::format(
        "cd '{}'; for host in a b c; do FERRY_HOST=$host ferry check --sim node1 -o $host.json >/dev/null; "
        "done; ferry report . --format json",
        directory.get_path().string());
    expect_rows_match_schemas(read_report(run_shell(merge_command).standard_output), "fleet");
}

Report read_released_result(std::string_view name) {
    return read_report(read_input_file(fmt::format("tests/saved/0.1.0/results/{}.json", name), 1_MiB));
}

TEST(Migration, AddsPathIdsAndDeviceNumbersToReleasedResult) {
    const Report report = read_released_result("check");
    for (const Record& row : report.tables.front().rows)
        EXPECT_THAT(row.get(keys::path_id), Not("")) << row.get(keys::path);
    EXPECT_THAT(render_csv(report),
                AllOf(testing::ContainsRegex("host to GPU, DMA[^\n]*,h2d-dma\n"),
                      testing::ContainsRegex("\ngpu,[^\n]*memory read[^\n]*,device-read\n"),
                      testing::ContainsRegex("\nhost,[^\n]*memory read[^\n]*,host-read\n")));
    for (const Record& device : report.devices)
        EXPECT_THAT(device.get(device_keys::label),
                    testing::EndsWith(fmt::format(" {}", device.get(device_keys::label_index).value_or(-1))));
}

TEST(Migration, AddsDirectionToReleasedHistogram) {
    EXPECT_THAT(render_csv(read_released_result("latency"), "histogram"),
                AllOf(HasSubstr(",h2d\n"), HasSubstr(",d2h\n")));
}

TEST(Migration, InfersWhetherEvidenceNamesDeviceOnlyIfKeyIsAbsent) {
    const Report released = read_released_result("doctor-tree");
    EXPECT_EQ(describe_finding(released.findings.at(0)), released.findings.at(0).evidence);
    Report report{.tables = {make_table(tables::paths)},
                  .findings = {{"id", Severity::warn, "host", "host memory is slow"}}};
    EXPECT_EQ(describe_finding(read_report(render_json(report)).findings.at(0)), "host: host memory is slow");
    report.findings[0].evidence_names_device = true;
    EXPECT_EQ(describe_finding(read_report(render_json(report)).findings.at(0)), "host memory is slow");
}

TEST(TableSchema, KeepsCsvColumnPositionsOfReleasedResults) {
    for (const auto& file : std::filesystem::directory_iterator("tests/saved/0.1.0/results")) {
        const auto result = nlohmann::json::parse(read_input_file(file.path(), 1_MiB));
        for (const auto& table : result.at("tables")) {
            std::string header;
            for (const auto& column : table.at("columns"))
                header += column.at("key").get<std::string>() + ',';
            const Report report{.tables = {make_table(*find_schema(table.at("id").get<std::string>()))}};
            EXPECT_THAT(render_csv(report), StartsWith(header + "simulated")) << file.path();
        }
    }
}

TEST(Migration, RecognizesDryRunOnlyWhenReadingOldResult) {
    Report report{.tables = {make_table(tables::paths)}};
    report.settings.set(setting_keys::dry_run, true);
    report.tables[0].rows = {Record().set(keys::status, Status::skipped).set(keys::reason, "dry run")};
    EXPECT_EQ(report.verdict(), Verdict::fail);
    EXPECT_EQ(read_report(render_json(report)).verdict(), Verdict::warn);
}

TEST(Migration, RenamesAvx512InstructionSet) {
    const Report report{.machine = Record().set("instruction_set", "AVX3_DL"),
                        .tables = {make_table(tables::paths)}};
    EXPECT_EQ(read_report(render_json(report)).machine.text("instruction_set"), "AVX-512_DL");
}

TEST(ReadReport, NamesPathOfInvalidValue) {
    const auto get_error = [](std::string_view members) {
        return capture_error_message([&] {
            read_report(fmt::format(R"({{"schema": 1, "command": "run", "machine": {{}}, {}}})", members));
        });
    };
    EXPECT_THAT(get_error(R"("tables": [{"id": "t", "rows": [{}, 3]}])"),
                HasSubstr("tables[0].rows[1]: expected an object"));
    EXPECT_THAT(
        get_error(R"("tables": [{"id": "t", "rows": []}], "findings": [{"id": "x", "severity": "fatal"}])"),
        HasSubstr("findings[0].severity: invalid value 'fatal'; expected one of info, warn, fail"));
}

}  // namespace
}  // namespace ferry::test
