#include "core/strings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <functional>
#include <utility>

#include "ferry/error.h"

namespace ferry {
namespace {

std::size_t compute_edit_distance(std::string_view from, std::string_view to) {
    std::vector<std::size_t> costs(to.size() + 1);
    std::ranges::iota(costs, std::size_t{0});
    for (const char character : from) {
        std::size_t diagonal = costs[0]++;
        for (std::size_t i = 1; i < costs.size(); ++i) {
            const std::size_t replaced = diagonal + (character == to[i - 1] ? 0 : 1);
            diagonal = std::exchange(costs[i], std::min({replaced, costs[i] + 1, costs[i - 1] + 1}));
        }
    }
    return costs.back();
}

/// Returns the bytes in the first UTF-8 character of `text`, or 0 if it is malformed or a control character.
std::size_t get_printable_size(std::string_view text) {
    const auto first_byte = static_cast<unsigned char>(text.front());
    if (first_byte < 0x80) return first_byte < 0x20 || first_byte == 0x7F ? 0 : 1;
    const auto size = static_cast<std::size_t>(std::countl_one(first_byte));
    const auto is_continuation = [](unsigned char byte) { return std::countl_one(byte) == 1; };
    if (first_byte < 0xC2 || size > 4 || size > text.size() ||
        !std::ranges::all_of(text.substr(1, size - 1), is_continuation))
        return 0;
    // U+0080 to U+009F are control characters too: a terminal interprets U+009B as ESC [.
    return first_byte == 0xC2 && static_cast<unsigned char>(text[1]) < 0xA0 ? 0 : size;
}

}  // namespace

std::string to_lowercase(std::string_view text) {
    std::string lower(text);
    for (char& character : lower)
        character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
    return lower;
}

std::string_view trim_whitespace(std::string_view text) {
    constexpr std::string_view whitespace = " \t\r\n";
    const std::size_t first = text.find_first_not_of(whitespace);
    if (first == std::string_view::npos) return {};
    return text.substr(first, text.find_last_not_of(whitespace) + 1 - first);
}

std::vector<std::string_view> split_string(std::string_view text, char separator) {
    std::vector<std::string_view> parts;
    for (std::size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
        parts.push_back(text.substr(0, end));
        text.remove_prefix(end + 1);
    }
    parts.push_back(text);
    return parts;
}

std::string escape_control_characters(std::string_view text) {
    std::string escaped;
    escaped.reserve(text.size());
    while (!text.empty()) {
        const std::size_t size = get_printable_size(text);
        if (size == 0)
            escaped += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
        else
            escaped += text.substr(0, size);
        text.remove_prefix(std::max<std::size_t>(size, 1));
    }
    return escaped;
}

std::string quote(std::string_view text) {
    constexpr std::size_t max_length = 60;
    return fmt::format("'{}{}'", escape_control_characters(text.substr(0, max_length)),
                       text.size() > max_length ? "..." : "");
}

std::string format_count(std::size_t count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_gigabytes(Bandwidth rate) {
    const double gigabytes = rate.gigabytes();
    if (gigabytes < 1) return fmt::format("{:.3g}", gigabytes);
    if (gigabytes < 10) return fmt::format("{:.2f}", gigabytes);
    return fmt::format("{:.{}f}", gigabytes, gigabytes < 1000 ? 1 : 0);
}

std::optional<std::int64_t> to_integer(std::string_view text, int base) {
    std::int64_t value = 0;
    const auto [rest, error] = std::from_chars(text.begin(), text.end(), value, base);
    if (error != std::errc{} || rest != text.end()) return std::nullopt;
    return value;
}

std::uint64_t parse_address(std::string_view text) {
    if (!to_lowercase(text).starts_with("0x")) return parse_size(text).count;
    const std::int64_t number = to_integer(text.substr(2), 16).value_or(-1);
    if (number >= 0) return static_cast<std::uint64_t>(number);
    throw Error(ErrorCode::bad_input, quote(text) + " is not a hexadecimal number below 2^63");
}

int parse_integer(std::string_view text, int min_value, int max_value) {
    const auto number = to_integer(text.starts_with('+') ? text.substr(1) : text);
    if (number && *number >= min_value && *number <= max_value) return static_cast<int>(*number);
    throw Error(ErrorCode::bad_input,
                quote(text) + (number ? " is out of range" : " is not an integer in range"),
                min_value == max_value ? fmt::format("the only valid value is {}", min_value)
                                       : fmt::format("expected {} to {}", min_value, max_value));
}

std::size_t find_name_index(std::string_view name, std::span<const std::string> valid_names,
                            std::string_view noun) {
    const auto match = std::ranges::find(valid_names, to_lowercase(name));
    if (match != valid_names.end()) return static_cast<std::size_t>(match - valid_names.begin());
    throw Error(ErrorCode::bad_input, fmt::format("there is no {} {}", noun, quote(name)),
                suggest_name(name, valid_names));
}

std::string suggest_name(std::string_view name, std::span<const std::string> valid_names) {
    constexpr std::size_t max_listed_count = 12;
    const std::string requested = to_lowercase(name.substr(0, 100));
    const auto get_distance = std::bind_front(compute_edit_distance, requested);
    const auto nearest = std::ranges::min_element(valid_names, {}, get_distance);
    const bool is_similar =
        nearest != valid_names.end() && get_distance(*nearest) <= 1 + requested.size() / 3;
    if (is_similar || valid_names.size() > max_listed_count) return fmt::format("did you mean {}?", *nearest);
    return fmt::format("choose from {}", fmt::join(valid_names, ", "));
}

}  // namespace ferry
