#include "ferry/units.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <utility>

#include "core/strings.h"
#include "ferry/error.h"

namespace ferry {
namespace {

constexpr const char* size_hint = "write bytes, with K, M, G or T for powers of 1024, such as 64M or 1.5G";

/// Removes a non-negative decimal number from the start of `text`, with the spaces after it.
std::optional<double> extract_number(std::string_view& text) {
    // from_chars would also accept a sign, "inf" and "nan".
    if (text.find_first_of(".0123456789") != 0) return std::nullopt;
    double number = HUGE_VAL;  // remains if it is out of range
    const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
    if (error == std::errc::invalid_argument) return std::nullopt;
    text = trim_whitespace({rest, text.end()});
    return number;
}

/// Returns the seconds in one `name`.
std::optional<double> find_time_unit(std::string_view name) {
    using TimeUnit = std::pair<std::string_view, double>;
    constexpr auto units = std::to_array<TimeUnit>(
        {{"us", 1e-6},   {"ms", 1e-3},    {"s", 1},     {"sec", 1},     {"secs", 1},
         {"second", 1},  {"seconds", 1},  {"m", 60},    {"min", 60},    {"mins", 60},
         {"minute", 60}, {"minutes", 60}, {"h", 3600},  {"hr", 3600},   {"hrs", 3600},
         {"hour", 3600}, {"hours", 3600}, {"d", 86400}, {"day", 86400}, {"days", 86400}});
    const auto* const unit = std::ranges::find(units, to_lowercase(name), &TimeUnit::first);
    return unit == units.end() ? std::nullopt : std::optional(unit->second);
}

/// Parses "90", "30 s" or "1h30m", with the units in descending order.
std::optional<double> parse_unit_duration(std::string_view text) {
    double seconds = 0;
    double previous_unit = HUGE_VAL;
    for (std::string_view rest = text; !rest.empty();) {
        const auto count = extract_number(rest);
        if (!count) return std::nullopt;
        if (rest.empty() && std::isinf(previous_unit)) return count;
        const std::string_view name = rest.substr(0, rest.find_first_of(" .0123456789"));
        if (name == "M" && std::isinf(previous_unit) && rest == name)
            throw Error(ErrorCode::bad_input,
                        quote(text) + " is ambiguous: M could mean minutes, months or millions",
                        fmt::format("write {:g}m for minutes", *count));
        const auto unit = find_time_unit(name);
        if (!unit || *unit >= previous_unit) return std::nullopt;
        seconds += *count * *unit;
        previous_unit = *unit;
        rest = trim_whitespace(rest.substr(name.size()));
    }
    return seconds;
}

/// Parses HOURS:MINUTES:SECONDS, and Slurm's DAYS-HOURS[:MINUTES[:SECONDS]].
std::optional<double> parse_clock_duration(std::string_view text) {
    const auto parts = split_string(text, '-');
    const auto fields = split_string(parts.back(), ':');
    const auto days = parts.size() == 1 ? 0 : to_integer(parts.front());
    if (!days || parts.size() > 2 || fields.size() > 3) return std::nullopt;
    double seconds = 86400 * static_cast<double>(*days);
    for (double unit = 3600; const std::string_view field : fields) {
        const auto count = to_integer(field);
        if (!count || (unit < 3600 && *count >= 60)) return std::nullopt;
        seconds += static_cast<double>(*count) * std::exchange(unit, unit / 60);
    }
    if (parts.size() == 1 && fields.size() == 2)
        throw Error(ErrorCode::bad_input,
                    quote(text) + " is ambiguous: it could be hours and minutes, or minutes and seconds",
                    fmt::format("write {0}:00 or 00:{0}", text));
    return seconds;
}

}  // namespace

Bytes parse_size(std::string_view text) {
    const auto make_error = [&](std::string_view cause, std::string hint = size_hint) {
        return Error(ErrorCode::bad_input, fmt::format("size {} {}", quote(text), cause), std::move(hint));
    };
    const std::string_view trimmed_text = trim_whitespace(text);
    if (trimmed_text.starts_with('-')) throw make_error("is negative");
    std::string_view rest = trimmed_text;
    const auto count = extract_number(rest);
    if (!count) throw make_error("is not a number");
    const std::string number_text =
        to_lowercase(trim_whitespace(trimmed_text.substr(0, trimmed_text.size() - rest.size())));
    const std::string suffix = to_lowercase(rest);
    if (suffix.starts_with(','))
        throw make_error("is ambiguous: the comma could separate thousands or decimals",
                         "write it without a comma, such as 4096 or 1.5G");

    double unit = 1;
    if (!suffix.empty() && suffix != "b") {
        const std::size_t index = std::string_view("kmgt").find(suffix.front());
        const std::string ending = suffix.substr(1);
        const bool is_known_ending = ending.empty() || ending == "i" || ending == "ib" || ending == "b";
        if (index == std::string_view::npos || !is_known_ending) throw make_error("has an unknown suffix");
        if (ending == "b")
            throw make_error("could mean powers of 1000 or 1024",
                             fmt::format("write {0}{1}iB for powers of 1024, or {0}e{2} for powers of 1000",
                                         number_text, "KMGT"[index], 3 * (index + 1)));
        unit = std::pow(1024.0, index + 1);
    }
    const double bytes = *count * unit;
    if (bytes > static_cast<double>(max_size.count))
        throw make_error("is too large", "the limit is " + to_string(max_size));
    const Bytes size{static_cast<std::uint64_t>(bytes)};
    const bool is_integer = bytes == std::floor(bytes);
    // In 4.000 the point could separate thousands.
    const bool has_bare_point = unit == 1 && number_text.contains('.') && !number_text.contains('e');
    if (has_bare_point || (!is_integer && (unit == 1 || size < word_size)))
        throw make_error("is not an integer number of bytes");
    return is_integer ? size : round_down(size, word_size);
}

Seconds parse_duration(std::string_view text) {
    constexpr Seconds max_duration = std::chrono::days(365);
    const std::string_view trimmed_text = trim_whitespace(text);
    const std::size_t delimiter = trimmed_text.find_first_not_of("0123456789");
    const bool is_clock =
        delimiter != std::string_view::npos && delimiter == trimmed_text.find_first_of(":-");
    const Seconds duration{
        (is_clock ? parse_clock_duration(trimmed_text) : parse_unit_duration(trimmed_text)).value_or(0)};
    if (duration > Seconds::zero() && duration <= max_duration) return duration;
    throw Error(ErrorCode::bad_input, fmt::format("{} is not a duration", quote(text)),
                "write a positive time of at most a year, such as 250ms, 30s, 1h30m, 2d or 00:10:00");
}

std::string to_string(Bytes size) {
    constexpr std::array names{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    // Small unaligned sizes are usually intentional, so they are printed exactly.
    if (size < 100_KiB && size.count % 256 != 0) return fmt::format("{} B", size.count);
    auto scaled = static_cast<double>(size.count);
    std::size_t power = 0;
    for (; scaled >= 1024; ++power) scaled /= 1024;
    return fmt::format("{:.4g} {}", scaled, names.at(power));
}

std::string to_string(Seconds duration) {
    const double seconds = duration.count();
    if (seconds >= 100) return fmt::format("{:.0f} s", seconds);
    if (seconds >= 0.9995) return fmt::format("{:.3g} s", seconds);
    if (seconds >= 0.9995e-3) return fmt::format("{:.3g} ms", seconds * 1e3);
    if (seconds >= 0.9995e-6) return fmt::format("{:.3g} us", seconds * 1e6);
    return fmt::format("{:.3g} ns", seconds * 1e9);
}

std::string to_string(Bandwidth rate) { return format_gigabytes(rate) + " GB/s"; }

}  // namespace ferry
