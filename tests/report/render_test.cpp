#include "report/render.h"

#include <nlohmann/json.hpp>

#include "support/errors.h"

namespace ferry::test {
namespace {

Report make_sample_report(const std::string& name) {
    Report report{.command = "run", .summary = "done"};
    report.machine.set("host", "h").set("simulated", true).set("simulation", "node8");
    Table& table = report.tables.emplace_back(
        Table{.id = "t", .columns = {{"name", "Name"}, {"bytes_per_s", "GB/s", Unit::bytes_per_s}}});
    table.rows.push_back(Record()
                             .set("name", name)
                             .set("to", "x")
                             .set("status", "ok")
                             .set("bytes_per_s", 5.5e10)
                             .set("noisy", true));
    table.rows.push_back(
        Record().set("name", "b").set("to", "y").set("status", "skipped").set("reason", "no link"));
    return report;
}

TEST(Render, AlignsListColumns) {
    Report report = make_sample_report("first");
    report.tables[0].views = {{.title = "Title", .keys = {"name", "absent", "bytes_per_s"}}};
    EXPECT_THAT(render_text(report), testing::EndsWith("\nTitle\n"
                                                       "  Name   GB/s\n"
                                                       "  first  55.0  noisy\n"
                                                       "  b            skipped: no link\n"
                                                       "\nOK: done\n"));
}

TEST(Render, AlignsGridCellsAndAddsLegend) {
    Report report = make_sample_report("a");
    report.tables[0].views = {{.grid = Grid{.row_key = "name", .column_key = "to"}}};
    EXPECT_THAT(render_text(report), HasSubstr("\n"
                                               "        x         y\n"
                                               "  a  55.0~        .\n"
                                               "  b     .   skipped\n"
                                               "  ~ noisy\n"
                                               "  skipped: no link\n"));
}

TEST(Render, MarksSimulatedRunInEveryFormat) {
    const Report report = make_sample_report("a");
    EXPECT_THAT(render_text(report), HasSubstr("SIMULATED"));
    EXPECT_EQ(render_csv(report), "name,bytes_per_s,simulated\na,55000000000,true\nb,,true\n");
    EXPECT_EQ(nlohmann::json::parse(render_json(report))["machine"]["simulated"], true);
}

TEST(Render, EscapesTextInEveryFormat) {
    EXPECT_THAT(render_csv(make_sample_report("=1+1")), HasSubstr("\n'=1+1,"));
    EXPECT_THAT(render_csv(make_sample_report("a,\"b\"\n")), HasSubstr("\n\"a,\"\"b\"\"\n\","));
    EXPECT_EQ(
        nlohmann::json::parse(render_json(make_sample_report("\"\xff")))["tables"][0]["rows"][0]["name"],
        "\"\uFFFD");
    Report report = make_sample_report("\x1b[2J");
    report.tables[0].views = {{.keys = {"name"}}};
    EXPECT_THAT(render_text(report), Not(HasSubstr("\x1b")));
}

TEST(Render, EscapesControlCharactersInEveryFormat) {
    const std::string escape_sequence = "\x1b[2J\u009B2J";
    Report report = make_sample_report(escape_sequence);
    Table& table = report.tables[0];
    table.columns[1].title = escape_sequence;
    table.rows[1].set("status", escape_sequence);
    table.views = {{.grid = Grid{.row_key = "name", .column_key = "to", .last_key = "bytes_per_s"}},
                   {.keys = {"name", "bytes_per_s"}}};
    report.findings = {{escape_sequence, Severity::warn, escape_sequence, escape_sequence, escape_sequence}};
    for (const std::string& output :
         {render_text(report), render_csv(report), render_json(report), render_prometheus(report)})
        EXPECT_THAT(output, AllOf(Not(HasSubstr("\x1b")), Not(HasSubstr("\u009B"))));
    EXPECT_EQ(read_report(render_json(report)).findings.at(0).evidence, escape_sequence);
}

TEST(Render, ExportsTimestampAndBadHostsToPrometheus) {
    Report report{.command = "fleet",
                  .tables = {{.id = "hosts",
                              .rows = {Record().set("host", "a").set("bad", true),
                                       Record().set("host", "a").set("bad", false),
                                       Record().set("host", "b").set("bad", false)}}}};
    report.machine.set("time", "2001-09-09T01:46:40Z");
    EXPECT_THAT(render_prometheus(report),
                AllOf(HasSubstr(R"(ferry_timestamp_seconds{command="fleet",simulated="false"} 1000000000)"),
                      HasSubstr(R"(ferry_hosts_bad{command="fleet",simulated="false",host="a"} 1)"),
                      HasSubstr(R"(ferry_hosts_bad{command="fleet",simulated="false",host="b"} 0)")));
}

TEST(Migration, RemovesIrrelevantKernelParameters) {
    const std::string differences =
        "kernel is 6.1, where most have 6.8; kernel_command_line is secret=1 iommu=on, where most have "
        "iommu=pt ds=\"a; b is secret\"; bios_version is 1, where most have 2";
    const auto make_setup_row = [](const char* old_value, const char* new_value) {
        return Record().set("key", "kernel_command_line").set("old", old_value).set("new", new_value);
    };
    Report saved{.tables = {{.id = "hosts", .rows = {Record().set("odd_setup", differences)}},
                            {.id = "setup",
                             .rows = {make_setup_row("secret=1", "secret=2"),
                                      make_setup_row("secret=1", "pci=noacs secret=2")}}},
                 .findings = {{"outlier", Severity::fail, "a", "slow", "its " + differences}}};
    saved.machine.set("kernel_command_line", "root=secret iommu=pt");
    const Report report = read_report(render_json(saved));
    EXPECT_THAT(render_json(report), Not(HasSubstr("secret")));
    EXPECT_EQ(report.machine.text("kernel_command_line"), "iommu=pt");
    EXPECT_EQ(
        report.tables[0].rows.at(0).text("odd_setup"),
        "kernel is 6.1, where most have 6.8; kernel_command_line is iommu=on, where most have iommu=pt; "
        "bios_version is 1, where most have 2");
    ASSERT_EQ(report.tables[1].rows.size(), 1);
    EXPECT_EQ(report.tables[1].rows[0].text("new"), "pci=noacs");
}

}  // namespace
}  // namespace ferry::test
