#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include "ferry/plan.h"

namespace ferry {

/// A token of a plan line. Columns start at 1.
struct Token {
    std::string_view text;
    int column = 0;
};

/// Parses the three tokens of a route into one transfer for each combination of listed indices, as in
/// G[0,2..4]. A * remains a wildcard. `next_token` takes a description of the expected token. Throws
/// ParseError, also for more than `capacity` transfers.
std::vector<Transfer> parse_route(const std::function<Token(const char*)>& next_token, std::size_t capacity);

}  // namespace ferry
