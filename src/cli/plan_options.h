#pragma once

#include "cli/common_options.h"
#include "ferry/plan.h"

namespace ferry::cli {

struct SizeArguments {
    std::string text = "64M";
    int step_count = 1;
};

struct PlanArguments {
    std::optional<std::string> file{};
    std::vector<std::string> lines{};
    std::optional<std::string> text{};  ///< the content of `file` or `lines`, set by `load_plan`
    SizeArguments sizes{};
};

void add_size_options(CLI::App& app, SizeArguments& sizes);
/// Throws Error if the command line of `app` has --steps and no range of sizes.
void check_size_options(const CLI::App& app, const SizeArguments& sizes);
/// Throws Error.
std::vector<Bytes> parse_size_option(const SizeArguments& sizes);

void add_plan_options(CLI::App& app, PlanArguments& plan);
/// Returns the value of the Prometheus label `plan`.
std::string get_plan_label(const PlanArguments& plan);
/// Reads `arguments.text` unless it is set, and returns the plan with its sizes. Throws Error.
Plan load_plan(PlanArguments& arguments);
/// Loads the plan and runs it in a new Session. Throws Error.
Report run_plan_arguments(const CommonOptions& common, PlanArguments arguments);

}  // namespace ferry::cli
