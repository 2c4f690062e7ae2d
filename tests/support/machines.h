#pragma once

#include <string>
#include <vector>

#include "backends/registry.h"
#include "measure/runner.h"

namespace ferry::test {

inline constexpr const char* no_gpu_message = "this test needs a GPU, and there is none";

inline Machine make_simulated_machine(const std::string& name) { return open_machine({.simulation = name}); }
/// Returns the NUMA nodes of this machine, without starting a GPU driver.
inline Machine open_host_machine() { return open_machine({}, {.kinds = {}}); }
/// Returns this machine, with four aliases of its first GPU if it has one.
const Machine& get_real_machine();

/// Returns options with few samples, for tests of correctness.
inline MeasurementOptions make_fast_options() {
    MeasurementOptions options;
    options.sampling.sample_count = 2;
    options.sampling.pass_count = 1;
    return options;
}

Plan make_plan(const Machine& machine, const std::string& text, Bytes size = 1_MiB);
std::vector<TestResult> run_plan_text(const Machine& machine, const std::string& text,
                                      const MeasurementOptions& options = make_fast_options(),
                                      Bytes size = 1_MiB, const RunContext& context = {});

}  // namespace ferry::test
