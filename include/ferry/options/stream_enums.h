// Device code includes this header, so it must compile as C++20.

#pragma once

#include <cstdint>

namespace ferry {

enum class Direction : std::uint8_t { to_device, to_host, round_trip };
enum class StreamPattern : std::uint8_t { counter, random };

}  // namespace ferry
