#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ferry/units.h"

namespace ferry {

std::string to_lowercase(std::string_view text);
std::string_view trim_whitespace(std::string_view text);
std::vector<std::string_view> split_string(std::string_view text, char separator);

/// Returns user input for a message: quoted, truncated if long, and with control characters escaped.
std::string quote(std::string_view text);
/// Replaces control characters and malformed UTF-8 with \xNN.
std::string escape_control_characters(std::string_view text);

/// Returns text such as "1 GPU" or "2 GPUs".
std::string format_count(std::size_t count, std::string_view noun);
/// Returns `rate` in GB/s without the unit, to three or four digits.
std::string format_gigabytes(Bandwidth rate);

/// Returns nullopt unless all of `text` is one integer.
std::optional<std::int64_t> to_integer(std::string_view text, int base = 10);
/// Parses hexadecimal such as "0x40000", or a size as `parse_size` does. Throws Error.
std::uint64_t parse_address(std::string_view text);
/// Throws Error unless `text` is an integer from `min_value` to `max_value`.
int parse_integer(std::string_view text, int min_value, int max_value);

/// Returns the index of `name`, in any letter case, in `valid_names`. Throws Error, which calls it a `noun`.
std::size_t find_name_index(std::string_view name, std::span<const std::string> valid_names,
                            std::string_view noun);
/// Returns a hint for an invalid `name`: the most similar of `valid_names`, or all if none is similar.
std::string suggest_name(std::string_view name, std::span<const std::string> valid_names);

}  // namespace ferry
