#pragma once

#include "report/schema.h"

namespace ferry::keys {
inline constexpr TextKey effect{"effect", "Effect"};
inline constexpr TextKey curve{"curve", "Curve"};
inline constexpr CountKey parameter{"parameter", "Parameter"};
inline constexpr TextKey parameter_name{"parameter_name", "Parameter name"};
inline constexpr TextKey parameter_text{"value", "Value"};
inline constexpr NumberKey measured_ratio{"measured_ratio", "Measured", Unit::ratio};
inline constexpr NumberKey predicted_ratio{"predicted_ratio", "Predicted", Unit::ratio};
inline constexpr TimeKey cost_s{"cost_s", "Cost"};
inline constexpr FlagKey baseline{"baseline", "Baseline"};
inline constexpr TextKey outcome{"outcome", "Outcome"};
inline constexpr FlagKey seen{"seen", "Observed"};
inline constexpr FlagKey as_predicted{"as_predicted", "As predicted"};
inline constexpr NumberKey max_ratio{"largest_ratio", "Max ratio", Unit::ratio};
inline constexpr NumberKey max_error{"worst_miss", "Max error", Unit::share};
}  // namespace ferry::keys

namespace ferry::tables {
inline const TableSchema effects{
    "effects",
    {as_identity(keys::effect), as_identity(keys::curve), as_identity(keys::parameter), keys::parameter_name,
     keys::parameter_text, keys::status, keys::measured_ratio, keys::predicted_ratio, as_metric(keys::cost_s),
     keys::baseline, keys::verified, keys::reason, keys::skip_cause}};
inline const TableSchema outcomes{"outcomes",
                                  {keys::effect, keys::status, keys::outcome, keys::seen, keys::as_predicted,
                                   keys::max_ratio, keys::max_error, keys::reason, keys::skip_cause}};
}  // namespace ferry::tables
