#pragma once

#include <span>

#include "core/machine.h"
#include "ferry/options/measurement.h"

namespace ferry {

/// Throws Error unless `sizes` has an element, and each is a valid size of a transfer.
void validate_sizes(std::span<const Bytes> sizes);

/// Assigns `sizes` to unsized transfers. Throws Error for values that the plan grammar cannot express.
void prepare_plan(Plan& plan, std::span<const Bytes> sizes);

/// Requires `prepare_plan`. Throws Error if `plan` names a device that `machine` lacks.
Report run_plan(const Machine& machine, Plan plan, const MeasurementOptions& options,
                const RunContext& context);

}  // namespace ferry
