#pragma once

#include <optional>
#include <string>

#include "ferry/error.h"
#include "ferry/options/machine.h"
#include "ferry/options/measurement.h"

namespace ferry::cli {

/// Returns nullopt if the variable is unset or contains only whitespace.
std::optional<std::string> get_environment_variable(const char* name);

/// Calls `parse` with the variable's value, if it has one. An Error is prefixed with `name`.
template <typename Parser>
void parse_variable_if_set(const char* name, Parser parse) {
    if (const auto value = get_environment_variable(name)) at_place(name, [&] { parse(*value); });
}

/// Reads FERRY_SIM, FERRY_GPUS, FERRY_TIMEOUT and FERRY_FAULT. Throws Error.
void read_environment(MachineOptions& machine, RunContext& context);

/// Sets the variables that give each of `transfers_per_gpu` concurrent transfers a hardware queue in CUDA and
/// HIP, unless the user set them. Call this before the GPU driver or any thread starts.
void set_gpu_queue_count(const MachineOptions& machine, int transfers_per_gpu);

}  // namespace ferry::cli
