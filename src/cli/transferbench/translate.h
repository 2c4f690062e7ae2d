#pragma once

#include <string>
#include <vector>

#include "backends/registry.h"
#include "cli/transferbench/environment_variables.h"
#include "core/record_keys.h"
#include "measure/options.h"

/// Converts TransferBench's variables to ferry's options. All functions throw Error, naming the variable.
namespace ferry::cli::transferbench {

inline bool has_amd_gpus(const Machine& machine) {
    return machine.properties.get(machine_keys::gpu_runtime) == "HIP";
}

/// Returns the options of the variables that do not depend on the machine.
MeasurementOptions make_measurement_options(const EnvironmentVariables& variables);

/// Opens the machine with the GPU order of USE_PCIE_INDEX and the GPU count of NUM_GPU_DEVICES.
Machine open_renumbered_machine(const EnvironmentVariables& variables, MachineOptions options);
/// Applies the variables that depend on `machine`, and sets their defaults. Returns a warning for each
/// variable that has no effect.
std::vector<std::string> apply_machine_variables(EnvironmentVariables& variables, const Machine& machine,
                                                 MeasurementOptions& measurement);

/// Sets or clears the chiplet of each kernel according to USE_XCC_FILTER and XCC_PREF_TABLE.
void assign_chiplets(const EnvironmentVariables& variables, const Machine& machine, Test& test);

}  // namespace ferry::cli::transferbench
