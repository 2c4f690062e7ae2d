#pragma once

#include <string>
#include <string_view>

namespace ferry {

/// Returns the parameters of a kernel command line that concern data movement, separated by spaces. The
/// others can hold addresses, disk identifiers and passwords.
std::string filter_kernel_parameters(std::string_view command_line);

}  // namespace ferry
