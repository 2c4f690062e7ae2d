#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

#include "ferry/export.h"

namespace ferry {

enum class FERRY_API ErrorCode : std::uint8_t {
    bad_input,    ///< the request is malformed, names a missing device, or exceeds the capacity
    unavailable,  ///< the request is valid, but this machine does not support it
    failed,       ///< a driver or system call failed
    corrupt,      ///< the transferred data is wrong
    timeout,
    interrupted,
};

/// The only exception type that ferry throws. `what()` is the cause, and `remedy()` is a hint for fixing it.
class FERRY_API Error : public std::runtime_error {
public:
    Error(ErrorCode code, const std::string& cause, std::string remedy = {})
        : std::runtime_error(cause), code_(code), remedy_(std::move(remedy)) {}

    [[nodiscard]] ErrorCode code() const { return code_; }
    [[nodiscard]] const std::string& remedy() const { return remedy_; }

    /// Returns this error with `context`, such as "plan.cfg:3:7", as a prefix of its cause.
    [[nodiscard]] Error at(const std::string& context) const {
        return {code_, context + ": " + what(), remedy_};
    }

    /// Returns the cause and the hint on one line.
    [[nodiscard]] std::string message() const { return remedy_.empty() ? what() : what() + ("; " + remedy_); }

private:
    ErrorCode code_;
    std::string remedy_;
};

/// Calls `action`, and adds `context` as a prefix to any Error that it throws.
template <typename Action>
auto at_place(const std::string& context, Action action) {
    try {
        return action();
    } catch (const Error& error) {
        throw error.at(context);
    }
}

}  // namespace ferry
