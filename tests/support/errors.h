#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>

#include "ferry/error.h"

namespace ferry::test {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

/// Returns the cause and the hint of the Error that `action` throws.
inline std::string capture_error_message(const std::function<void()>& action) {
    try {
        action();
    } catch (const Error& error) {
        return error.message();
    }
    return "(nothing was thrown)";
}

}  // namespace ferry::test
