#pragma once

#include <optional>
#include <string>

#include "ferry/report.h"

namespace ferry {

struct SavedReport {
    std::string name;  ///< identifies the result in findings, such as its file name
    Report report;
};

struct CompareOptions {
    /// The smallest change that counts, as a fraction. If unset, each row has the margin of its bottleneck.
    std::optional<double> threshold{};
};

}  // namespace ferry
