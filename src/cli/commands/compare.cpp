#include "cli/cli11.h"
#include "cli/command.h"

namespace ferry::cli {
namespace {

class CompareCommand : public Command {
    void add_options(CLI::App& app) override {
        app.add_option("files", paths_, "results saved as JSON: the baseline, then one or more candidates")
            ->type_name("FILE")
            ->required()
            ->expected(2, CLI::detail::expected_max_vector_size);
        OptionGroup group(app, "Options");
        add_threshold_option(group, options_.threshold);
        add_output_options(app, common.output, "compare");
    }

    [[nodiscard]] CommandFiles list_files() const override { return {.results = paths_}; }

    int execute(Arguments arguments) override {
        const Output output(common.output, list_files());
        // The baseline may be a directory of runs.
        const std::vector<SavedReport> baseline = load_results(list_result_files(Arguments(paths_).first(1)));
        Report report = compare_reports(baseline, load_results(Arguments(paths_).subspan(1)), options_);
        record_arguments(report, arguments);
        return output.write_reports("ferry", {&report, 1}, true);
    }

    std::vector<std::string> paths_;
    CompareOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_compare_command() { return std::make_unique<CompareCommand>(); }

}  // namespace ferry::cli
