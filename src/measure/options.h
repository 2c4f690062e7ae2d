#pragma once

#include <string_view>

#include "core/enum_names.h"
#include "ferry/options/measurement.h"
#include "ferry/report.h"

namespace ferry {

inline constexpr auto verify_mode_names = make_enum_names<VerifyMode>(
    {{VerifyMode::each, "each"}, {VerifyMode::once, "once"}, {VerifyMode::off, "off"}});
inline constexpr auto fault_names = make_enum_names<Fault>(
    {{Fault::none, "none"}, {Fault::flip, "flip"}, {Fault::drop, "drop"}, {Fault::stall, "stall"}});

inline constexpr int max_sample_count = 1'000'000;
inline constexpr int max_pass_count = 1'000'000;
inline constexpr Bytes max_offset = 1_GiB;

/// These throw Error, naming `option`, unless `value` is within the inclusive limits.
void check_option_range(std::string_view option, std::int64_t value, std::int64_t min, std::int64_t max);
void check_option_range(std::string_view option, Seconds value, Seconds min);
void check_option_range(std::string_view option, Bytes value, Bytes min, Bytes max, Bytes alignment);

/// These throw Error with the code `bad_input` for an invalid value. Runner and CaseRunner call them.
void validate_options(const SamplingOptions& options);
void validate_options(const MeasurementOptions& options);
void validate_options(const RunContext& context);

/// Returns the `settings` of a report.
Record describe_options(const MeasurementOptions& options, const RunContext& context);
/// Throws Error if `context` requests a fault, which `command` cannot inject.
void reject_fault(const RunContext& context, std::string_view command);

}  // namespace ferry
