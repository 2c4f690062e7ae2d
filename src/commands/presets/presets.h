#pragma once

#include "core/enum_names.h"
#include "core/machine.h"
#include "ferry/options/presets.h"

namespace ferry {

inline constexpr auto preset_names = make_enum_names<PresetId>({{PresetId::p2p, "p2p"},
                                                                {PresetId::a2a, "a2a"},
                                                                {PresetId::scaling, "scaling"},
                                                                {PresetId::sweep, "sweep"},
                                                                {PresetId::rsweep, "rsweep"},
                                                                {PresetId::schmoo, "schmoo"},
                                                                {PresetId::rwrite, "rwrite"},
                                                                {PresetId::pcopy, "pcopy"}});
inline constexpr auto all_to_all_mode_names = make_enum_names<AllToAllMode>(
    {{AllToAllMode::copy, "copy"}, {AllToAllMode::read, "read"}, {AllToAllMode::write, "write"}});

/// These throw Error.
void validate_options(const PresetOptions& options);
Report run_preset(const Machine& machine, const PresetOptions& options, const RunContext& context);

/// Returns the maximum number of concurrent transfers that preset `id` assigns to one of `gpu_count` GPUs.
int get_max_transfers_per_gpu(PresetId id, int gpu_count);

}  // namespace ferry
