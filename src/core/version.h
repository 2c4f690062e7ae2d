#pragma once

#include <string_view>

namespace ferry {

/// CMakeLists.txt reads the project's version from here.
inline constexpr std::string_view version = "0.2.0";

}  // namespace ferry
