#pragma once

#include "core/effect_catalog.h"
#include "core/machine.h"
#include "ferry/options/effects.h"
#include "ferry/options/measurement.h"

namespace ferry {

/// Throws Error with the code `bad_input` for an unknown name or an invalid combination.
void validate_options(const EffectsOptions& options);

/// Throws Error if `context` requests a fault, or if `options.value` is invalid for the effect.
Report run_effects(const Machine& machine, const EffectsOptions& options, const RunContext& context = {});

}  // namespace ferry
