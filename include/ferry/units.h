#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include "ferry/export.h"

namespace ferry {

struct Bytes {
    std::uint64_t count = 0;

    auto operator<=>(const Bytes&) const = default;
    constexpr Bytes operator+(Bytes other) const { return {count + other.count}; }
    constexpr Bytes operator-(Bytes other) const { return {count - other.count}; }
    constexpr Bytes operator*(std::uint64_t factor) const { return {count * factor}; }
    constexpr Bytes operator/(std::uint64_t divisor) const { return {count / divisor}; }
    constexpr Bytes& operator+=(Bytes other) { return *this = *this + other; }
};

constexpr Bytes operator""_KiB(unsigned long long count) { return {count << 10U}; }
constexpr Bytes operator""_MiB(unsigned long long count) { return {count << 20U}; }
constexpr Bytes operator""_GiB(unsigned long long count) { return {count << 30U}; }

/// Transfers move 32-bit words: sizes and offsets are multiples of this.
inline constexpr Bytes word_size{4};
/// The maximum size of a transfer, so that the sum over a test cannot overflow.
inline constexpr Bytes max_size = 65536_GiB;

constexpr std::uint64_t words_in(Bytes size) { return size.count / word_size.count; }
constexpr Bytes round_down(Bytes size, Bytes unit) { return unit * (size.count / unit.count); }
constexpr Bytes round_up(Bytes size, Bytes unit) { return round_down(size + unit - Bytes{1}, unit); }

using Seconds = std::chrono::duration<double>;

struct Bandwidth {
    double bytes_per_second = 0;

    auto operator<=>(const Bandwidth&) const = default;
    constexpr Bandwidth operator*(double factor) const { return {bytes_per_second * factor}; }
    constexpr double operator/(Bandwidth other) const { return bytes_per_second / other.bytes_per_second; }
    [[nodiscard]] constexpr double gigabytes() const { return bytes_per_second / 1e9; }
};

constexpr Bandwidth gigabytes_per_second(double rate) { return {rate * 1e9}; }
constexpr Bandwidth operator/(Bytes size, Seconds elapsed) {
    return {static_cast<double>(size.count) / elapsed.count()};
}

/// Parses "4096", "1e6", "64Mi" or "1.5 GiB": suffixes are powers of 1024. Throws Error on anything else.
FERRY_API Bytes parse_size(std::string_view text);
/// Parses "250ms", "1.5 s", "1h30m", "2d", "00:10:00" or seconds. Throws Error unless the value is positive.
FERRY_API Seconds parse_duration(std::string_view text);

FERRY_API std::string to_string(Bytes size);
FERRY_API std::string to_string(Seconds duration);
FERRY_API std::string to_string(Bandwidth rate);

}  // namespace ferry
