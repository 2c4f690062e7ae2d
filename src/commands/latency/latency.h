#pragma once

#include "core/machine.h"
#include "ferry/options/latency.h"

namespace ferry {

/// Throws Error with the code `bad_input` for an invalid value.
void validate_options(const LatencyOptions& options);

/// Times small packets on each path, and a dependent load from each memory. Throws Error for invalid options.
Report run_latency(const Machine& machine, const LatencyOptions& options, const RunContext& context = {});

}  // namespace ferry
