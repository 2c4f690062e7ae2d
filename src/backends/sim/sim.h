#pragma once

#include "core/machine.h"
#include "ferry/options/machine.h"

namespace ferry::sim {

std::vector<std::string> list_model_names();

/// Adds the devices of `options.simulation` to an empty `machine`. They transfer and verify every byte on a
/// node of `host`, but their times come from a model. `options.gpus` applies as on a real machine.
void add_simulated_devices(Machine& machine, const MachineOptions& options, const Machine& host);

}  // namespace ferry::sim
