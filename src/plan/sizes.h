#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ferry/plan.h"

namespace ferry {

inline constexpr int max_sweep_step_count = 1024;

/// Returns sizes from `first` to at most `last`, with `step_count` equal steps per doubling.
std::vector<Bytes> make_size_sweep(Bytes first, Bytes last, int step_count, Bytes granularity = word_size);

/// Parses a comma-separated list of sizes and ranges such as 4K..1G. The size 0 means 1K..512M. `granularity`
/// is `word_size` or 1 byte. Throws Error, also for a list that could be one number, such as 4,096.
std::vector<Bytes> parse_sizes(std::string_view text, int step_count, Bytes granularity = word_size);

/// Returns `test` with `size` assigned to each transfer that has no size.
Test apply_default_size(Test test, Bytes size);

/// Repeats each test that has an unsized transfer once for each of `sizes`, and assigns that size.
void apply_sizes(Plan& plan, std::span<const Bytes> sizes);

}  // namespace ferry
