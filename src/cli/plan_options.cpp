#include "cli/plan_options.h"

#include <fmt/ranges.h>

#include "cli/cli11.h"
#include "cli/command.h"
#include "cli/errors.h"
#include "core/record_keys.h"
#include "plan/parse.h"
#include "plan/sizes.h"
#include "plan/validate.h"
#include "platform/files.h"

namespace ferry::cli {

void add_size_options(CLI::App& app, SizeArguments& sizes) {
    OptionGroup group(app, "Options");
    group.add_value("-s,--size", "SIZES", "a size, a list (1M,64M) or a doubling range (4K..1G) [64M]",
                    [&](const std::string& text) { sizes.text = text; });
    group.add_integer("--steps", 1, max_sweep_step_count, "sizes per doubling of a range [1]",
                      [&](int count) { sizes.step_count = count; });
}

void check_size_options(const CLI::App& app, const SizeArguments& sizes) {
    reject_if(is_option_given(app, "--steps") && !sizes.text.contains("..") && sizes.text != "0",
              "--steps applies to a range of sizes", "give one, as in --size 4K..1G");
}

std::vector<Bytes> parse_size_option(const SizeArguments& sizes) {
    return at_place("--size", [&] { return parse_sizes(sizes.text, sizes.step_count); });
}

void add_plan_options(CLI::App& app, PlanArguments& plan) {
    OptionGroup group(app, "Positionals");
    CLI::Option* file = group.add_value("file", "FILE", "a plan, one test per line; - is standard input",
                                        [&](const std::string& name) { plan.file = name; });
    app.add_option("-e,--line", plan.lines, "a line of a plan, such as \"1 4 (C0->C0->C0)\"; may be repeated")
        ->type_name("LINE")
        ->allow_extra_args(false)
        ->excludes(file->multi_option_policy(CLI::MultiOptionPolicy::Throw));
    add_size_options(app, plan.sizes);
}

std::string get_plan_label(const PlanArguments& plan) {
    return plan.file.value_or(fmt::format("{}", fmt::join(plan.lines, "; ")));
}

Plan load_plan(PlanArguments& arguments) {
    const std::vector<Bytes> sizes = parse_size_option(arguments.sizes);
    if (!arguments.text) {
        reject_if(!arguments.file && arguments.lines.empty(), "run needs a plan",
                  "name a file, or give a line: ferry run -e \"1 2 (C0->C0->C0)\"");
        arguments.text = arguments.file ? read_input_file(*arguments.file, max_plan_text_size)
                                        : fmt::format("{}", fmt::join(arguments.lines, "\n"));
    }
    Plan plan =
        parse_plan(*arguments.text, arguments.file == "-" ? "standard input" : arguments.file.value_or("-e"));
    apply_sizes(plan, sizes);
    return plan;
}

Report run_plan_arguments(const CommonOptions& common, PlanArguments arguments) {
    Plan plan = load_plan(arguments);
    Session session = open_session(common, get_max_transfers_per_gpu(plan));
    Report report = session.run_plan(std::move(plan), {.measurement = common.measurement});
    report.settings.set(setting_keys::size, arguments.sizes.text);
    return report;
}

}  // namespace ferry::cli
