#include "commands/run.h"

#include <fmt/format.h>

#include "analysis/verdict.h"
#include "commands/report_builder.h"
#include "plan/sizes.h"
#include "plan/validate.h"

namespace ferry {
namespace {

/// Formats the cause only on failure, since a plan can have millions of transfers.
template <typename... Arguments>
void check_plan_rule(bool is_satisfied, fmt::format_string<const Arguments&...> cause,
                     const Arguments&... arguments) {
    if (!is_satisfied) throw Error(ErrorCode::bad_input, fmt::format(cause, arguments...));
}

/// Rejects the values that a program can set and the plan grammar cannot express.
void validate_transfer_fields(const Transfer& transfer) {
    check_plan_rule(transfer.workers >= 0 && transfer.workers <= max_workers,
                    "workers is {}; expected 0 to {}", transfer.workers, max_workers);
    static const std::string max_size_text = to_string(max_size);
    check_plan_rule(transfer.bytes > Bytes{} && transfer.bytes <= max_size, "bytes is {}; expected 4 B to {}",
                    transfer.bytes.count, max_size_text);
    check_word_multiple(transfer.bytes);
    const int queue = transfer.engine.queue.value_or(0);
    check_plan_rule(queue >= wildcard, "engine.queue is {}; expected an index or wildcard", queue);
    check_plan_rule(transfer.access == Access::bulk, "access must be Access::bulk");
    validate_options(MeasurementOptions{.engine = {.kernel = transfer.kernel}});
}

}  // namespace

void validate_sizes(std::span<const Bytes> sizes) {
    check_plan_rule(!sizes.empty(), "option 'size': the list is empty");
    for (const Bytes size : sizes) check_option_range("size", size, word_size, max_size, word_size);
}

void prepare_plan(Plan& plan, std::span<const Bytes> sizes) {
    check_plan_rule(!plan.tests.empty(), "the plan has no test");
    if (plan.origin.empty()) plan.origin = "plan";
    validate_sizes(sizes);
    apply_sizes(plan, sizes);
    for (int number = 1; Test& test : plan.tests) {
        if (test.line == 0) test.line = number;
        at_place(fmt::format("test {}", number++), [&] {
            check_plan_rule(!test.transfers.empty(), "the test has no transfer");
            std::ranges::for_each(test.transfers, validate_transfer_fields);
        });
    }
}

Report run_plan(const Machine& machine, Plan plan, const MeasurementOptions& options,
                const RunContext& context) {
    bind_to_machine(plan, machine);
    Runner runner(machine, options, context);
    ReportBuilder builder(runner);
    bool can_use_gpus = false;
    builder.run_tests(plan.tests, [&](const TestResult& test) {
        for (const TransferResult& result : test.transfers)
            can_use_gpus |= uses_gpus(result.transfer) && (result.is_ok() || result.is_dry_run());
    });
    Report report = builder.build_report("run");
    report.settings.set(setting_keys::plan, plan.origin);
    // Each row was requested explicitly, so the run also fails if all of its GPU rows were skipped.
    const bool has_failed =
        report.measured_nothing() || (uses_gpus(plan) && !can_use_gpus && !report.interrupted);
    if (!report.broke_down()) add_skipped_rows_finding(report, has_failed ? Severity::fail : Severity::warn);
    return report;
}

}  // namespace ferry
