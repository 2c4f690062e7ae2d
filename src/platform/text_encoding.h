#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ferry {

/// Returns `bytes` as UTF-8 if they start with a UTF-16 byte order mark, as PowerShell's and Notepad's files
/// do; otherwise nullopt. Throws Error if the rest is not UTF-16.
std::optional<std::string> decode_utf16(std::string_view bytes);

}  // namespace ferry
