#pragma once

#include "core/machine.h"
#include "ferry/options/measurement.h"
#include "ferry/options/window.h"

namespace ferry {

/// Throws Error for a value out of range. `run_window` calls this, and also checks the target.
void validate_options(const WindowOptions& options);
/// Whether the target is GPU memory, so that the machine must be opened with its GPUs.
bool is_gpu_window(const WindowOptions& options);

/// Throws Error if `options` are invalid, `context` requests a fault, or the window cannot be mapped or read.
Report run_window(const Machine& machine, const WindowOptions& options, const RunContext& context = {});

}  // namespace ferry
