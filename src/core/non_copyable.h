#pragma once

namespace ferry {

/// Base of classes that are neither copied nor moved, such as interfaces and owners of a resource.
struct NonCopyable {
    NonCopyable() = default;
    NonCopyable(const NonCopyable&) = delete;
    NonCopyable& operator=(const NonCopyable&) = delete;
};

}  // namespace ferry
