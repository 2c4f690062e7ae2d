#include "commands/compare.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/compare.h"
#include "core/strings.h"

namespace ferry {
namespace {

bool is_simulated_result(const SavedReport& saved) {
    return saved.report.machine.get(machine_keys::simulated);
}

bool have_common_rows(const SavedReport& baseline, const SavedReport& candidate) {
    if (baseline.report.tables.empty() || candidate.report.tables.empty()) return false;
    const Table& main_table = baseline.report.tables.front();
    if (main_table.id != candidate.report.tables.front().id) return false;
    // Two descriptions of hardware are comparable even if no device is in both.
    if (!std::ranges::contains(main_table.columns, keys::status.name, &Column::key)) return true;
    const Baseline reference({&baseline, 1}, candidate.report.devices);
    return std::ranges::any_of(list_measured_series(candidate.report), [&](const MetricSeries& series) {
        return reference.find_series(series) != nullptr;
    });
}

}  // namespace

void validate_options(const CompareOptions& options) {
    if (const double threshold = options.threshold.value_or(0); !(threshold >= 0) || threshold >= 1)
        throw Error(ErrorCode::bad_input,
                    fmt::format("option 'threshold' is {}%, expected 0% to below 100%", 100 * threshold));
}

void check_same_simulation_mode(const SavedReport& saved, const std::string& name, bool is_simulated) {
    if (is_simulated_result(saved) == is_simulated) return;
    throw Error(ErrorCode::bad_input,
                escape_control_characters(
                    fmt::format("{} is simulated and {} is real, so they cannot be compared",
                                is_simulated ? name : saved.name, is_simulated ? saved.name : name)));
}

bool can_compare(const SavedReport& baseline, const SavedReport& candidate) {
    return baseline.report.command == candidate.report.command &&
           is_simulated_result(baseline) == is_simulated_result(candidate) &&
           have_common_rows(baseline, candidate);
}

Report run_compare(std::span<const SavedReport> baseline, std::span<const SavedReport> candidates,
                   const CompareOptions& options) {
    validate_options(options);
    if (baseline.empty() || candidates.empty())
        throw Error(ErrorCode::bad_input, "a comparison needs a baseline and a candidate");
    for (const SavedReport& run : baseline) {
        for (const SavedReport& candidate : candidates) {
            check_same_simulation_mode(run, candidate.name, is_simulated_result(candidate));
            if (have_common_rows(run, candidate)) continue;
            const std::string cause =
                fmt::format("{} ({}) and {} ({}) have no row in common", run.name, run.report.command,
                            candidate.name, candidate.report.command);
            throw Error(ErrorCode::bad_input, escape_control_characters(cause),
                        "compare finished runs of one command, with the same options");
        }
    }
    return compare_results(baseline, candidates, {.rule = {.threshold = options.threshold}});
}

}  // namespace ferry
