#pragma once

#include <exception>

#include "ferry/error.h"

namespace ferry {

/// Converts any exception to an Error. If it is a lack of memory or threads, the Error says so, has the code
/// `unavailable`, and lists the limits that are set on this process.
Error convert_to_error(const std::exception& exception);

}  // namespace ferry
