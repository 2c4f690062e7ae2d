#include <fmt/format.h>

#include "analysis/verdict.h"
#include "cli/cli11.h"
#include "cli/command.h"
#include "cli/errors.h"
#include "cli/fleet_options.h"
#include "commands/compare.h"
#include "commands/merge.h"

namespace ferry::cli {
namespace {

/// Returns the results in `files`, preceded by their comparison if they are several and comparable.
std::vector<Report> load_separate_reports(const std::vector<std::string>& files, bool allows_multiple) {
    constexpr std::size_t max_report_count = 100;
    const std::string merge_hint = "; results are merged only if they come from 3 hosts or more";
    reject_if(files.size() > max_report_count,
              fmt::format("at most {} results are shown together", max_report_count),
              "name fewer" + merge_hint);
    std::vector<SavedReport> results = load_results(files);
    reject_if(results.size() > 1 && !allows_multiple, "this format supports only one result",
              "name one file, or use text or HTML" + merge_hint);
    const auto is_comparable = [&](const SavedReport& result) {
        return can_compare(results.front(), result);
    };
    std::vector<Report> reports;
    if (results.size() > 1 && std::ranges::all_of(results, is_comparable))
        reports.push_back(compare_reports(std::span(results).first(1), std::span(results).subspan(1)));
    for (SavedReport& result : results) reports.push_back(std::move(result.report));
    return reports;
}

class ReportCommand : public Command {
    void add_options(CLI::App& app) override {
        app.add_option("files", paths_, "results saved as JSON, or directories of them")
            ->type_name("FILE")
            ->required();
        add_merge_options(app, options_, host_lists_);
        add_output_options(app, common.output, "");
    }

    [[nodiscard]] CommandFiles list_files() const override {
        return {.outputs = {{"--bad-hosts", host_lists_.bad_hosts_file},
                            {"--good-hosts", host_lists_.good_hosts_file}},
                .results = paths_,
                .merges_results = true};
    }

    int execute(Arguments /*arguments*/) override {
        const Output output(common.output, list_files());
        clear_host_lists(host_lists_);
        const std::vector<std::string> files = list_result_files(paths_);
        std::vector<Report> reports;
        if (auto merged = merge_result_files(files, options_)) {
            reports.push_back(std::move(*merged));
        } else {
            reports = load_separate_reports(files, output.supports_multiple_reports());
            reject_if(options_.threshold || options_.is_mixed || options_.max_age,
                      "--threshold, --mixed and --max-age need results of 3 hosts or more",
                      "to evaluate a fleet again, name the directory that ferry-fleet --keep wrote");
        }
        if (reports.size() == 1 && is_fleet_report(reports.front()))
            save_host_lists(host_lists_, reports.front());
        else
            reject_if(!host_lists_.bad_hosts_file.empty() || !host_lists_.good_hosts_file.empty(),
                      "a list of hosts needs results from 3 hosts or more, or one of ferry-fleet", "");
        for (Report& report : reports) {
            explain_saved_failure(report);
            replace_option_names(report);
        }
        return output.write_reports("ferry", reports, true);
    }

    std::vector<std::string> paths_;
    MergeOptions options_;
    HostListFiles host_lists_;
};

}  // namespace

std::unique_ptr<Command> make_report_command() { return std::make_unique<ReportCommand>(); }

}  // namespace ferry::cli
