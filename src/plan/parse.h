#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "ferry/error.h"
#include "ferry/plan.h"

namespace ferry {

inline constexpr Bytes max_plan_text_size = 64_MiB;

/// Parses a plan with one test per line; see docs/plans.md. Does not check that devices exist. Throws Error
/// with `source_name`, the line and the column. If `on_ignored` is set, it receives the errors for lines that
/// are not tests and for tokens after a line's last transfer.
Plan parse_plan(std::string_view text, const std::string& source_name,
                const std::function<void(const Error&)>& on_ignored = {});

}  // namespace ferry
