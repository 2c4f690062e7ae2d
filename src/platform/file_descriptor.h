#pragma once

#include <cerrno>
#include <cstdint>
#include <memory>
#include <string>

#include "ferry/error.h"
#include "platform/files.h"

namespace ferry {

/// Returns the error "cannot `action`: " followed by the description of `error_number`.
Error make_system_error(ErrorCode code, const std::string& action, std::string hint = {},
                        int error_number = errno);

/// An open device or file.
class FileDescriptor {
public:
    /// Takes ownership of `descriptor`. Throws Error, naming `action`, if it is negative.
    FileDescriptor(int descriptor, const std::string& action);
    /// Throws Error, with the code `unavailable` and a hint if access is denied or the file is busy.
    static FileDescriptor open(const Path& path, int flags);

    [[nodiscard]] int get_descriptor() const { return *descriptor_; }

    /// Retries on EINTR. Returns the result of ioctl, which sets errno on failure.
    [[nodiscard]] int try_ioctl(unsigned long request, const void* argument = nullptr) const;
    /// Throws Error, naming `action`.
    // NOLINTNEXTLINE(modernize-use-nodiscard)
    int call_ioctl(const std::string& action, unsigned long request, const void* argument = nullptr) const;

    /// Creates a shared mapping; `offset` need not be page-aligned. Returns null and sets errno on failure.
    [[nodiscard]] std::shared_ptr<std::byte> map_memory(std::uint64_t offset, Bytes size,
                                                        bool is_writable) const;

private:
    std::shared_ptr<const int> descriptor_;
};

/// Throws the Error that opening the file for writing would, without opening it.
void check_read_write_access(const Path& path);

}  // namespace ferry
