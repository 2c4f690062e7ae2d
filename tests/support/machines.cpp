#include "support/machines.h"

#include <array>

#include "plan/parse.h"
#include "plan/sizes.h"
#include "plan/validate.h"

namespace ferry::test {

const Machine& get_real_machine() {
    static const Machine machine =
        open_machine().get_accelerators().empty() ? open_machine() : open_machine({.gpus = {0, 0, 0, 0}});
    return machine;
}

Plan make_plan(const Machine& machine, const std::string& text, Bytes size) {
    Plan plan = parse_plan(text, "plan");
    apply_sizes(plan, std::array{size});
    bind_to_machine(plan, machine);
    return plan;
}

std::vector<TestResult> run_plan_text(const Machine& machine, const std::string& text,
                                      const MeasurementOptions& options, Bytes size,
                                      const RunContext& context) {
    std::vector<TestResult> results;
    Runner(machine, options, context)
        .run_tests(make_plan(machine, text, size).tests,
                   [&](const TestResult& result) { results.push_back(result); });
    return results;
}

}  // namespace ferry::test
