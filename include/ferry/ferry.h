// The library: build a plan, run it, read the report. Nothing in it prints, exits or handles signals.

#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "ferry/error.h"
#include "ferry/plan.h"
#include "ferry/render.h"
#include "ferry/report.h"
#include "ferry/session.h"

namespace ferry {

struct Options {
    Bytes size = 64_MiB;           ///< for transfers that have none
    std::optional<int> samples{};  ///< default: until the median is stable
    Seconds timeout{30};           ///< for one sample
    std::vector<int> gpus{};       ///< the runtime's ordinals; empty for all
    std::string simulation{};      ///< such as "node8"; empty for this machine
    std::optional<int> passes{};   ///< repetitions of a transfer in one sample; default: enough for 1 ms
    /// A stop request ends the call, which returns the finished rows with `Report::interrupted` set.
    std::stop_token stop_token{};
};

/// Parses a plan, with one test per line. Throws Error, naming the line and column.
FERRY_API Plan read_plan(std::string_view text);

/// These run one call of a new Session, and throw Error for an invalid request. A failed transfer is a row
/// with a status. `Report::verdict` is `ok` only if every requested transfer ran. Concurrent calls are
/// serialized.
FERRY_API Report run(Plan plan, const Options& options = {});
FERRY_API Report check(const Options& options = {});

}  // namespace ferry
