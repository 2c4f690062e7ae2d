#pragma once

#include <memory>

#include "core/device.h"
#include "ferry/options/measurement.h"
#include "pattern/pattern.h"

namespace ferry {

/// Flips one bit of the middle word of `region`, which holds `expected`.
void flip_middle_bit(const Region& region, const Pattern& expected);

/// Prepares a job on any engine that flips a bit in memory, omits the end of the data, or is queued behind a
/// start barrier that is not released. `expected` is the correct content of its destination or, if it has
/// none, its source.
std::unique_ptr<Job> prepare_job_with_fault(Device& device, EngineKind kind, TransferRequest request,
                                            Fault fault, const Pattern& expected = {});

}  // namespace ferry
