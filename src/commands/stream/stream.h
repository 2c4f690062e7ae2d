#pragma once

#include "core/enum_names.h"
#include "core/machine.h"
#include "ferry/options/measurement.h"
#include "ferry/options/stream.h"

namespace ferry {

inline constexpr auto scheme_names = make_enum_names<BufferingScheme>(
    {{BufferingScheme::ring, "ring"}, {BufferingScheme::two_buffer, "two-buffer"}});
inline constexpr auto pattern_names =
    make_enum_names<StreamPattern>({{StreamPattern::counter, "counter"}, {StreamPattern::random, "random"}});

/// Throws Error with the code `bad_input` for an invalid value or combination.
void validate_options(const StreamOptions& options);

/// Throws Error if `options` are invalid or do not suit the device, or if the only device cannot start.
Report run_stream(const Machine& machine, const StreamOptions& options, const RunContext& context = {});

}  // namespace ferry
