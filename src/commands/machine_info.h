#pragma once

#include "core/machine.h"
#include "ferry/report.h"

namespace ferry {

/// Sets `report.machine` and `report.devices`, and prepends the findings of device discovery.
void add_machine_info(const Machine& machine, Report& report);

}  // namespace ferry
