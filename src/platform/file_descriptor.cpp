#include "platform/file_descriptor.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <system_error>
#include <utility>

namespace ferry {
namespace {

Error make_open_error(const Path& path, int error_number) {
    const std::string name = format_path(path);
    std::string hint;
    if (error_number == EACCES || error_number == EPERM)
        hint = "run as root, or take ownership of the file: sudo chown $USER " + name;
    if (error_number == EBUSY) hint = "find the process that has the file open with fuser -v " + name;
    return make_system_error(ErrorCode::unavailable, "open " + name, hint, error_number);
}

}  // namespace

Error make_system_error(ErrorCode code, const std::string& action, std::string hint, int error_number) {
    return {code, fmt::format("cannot {}: {}", action, std::generic_category().message(error_number)),
            std::move(hint)};
}

FileDescriptor::FileDescriptor(int descriptor, const std::string& action) {
    if (descriptor < 0) throw make_system_error(ErrorCode::failed, action);
    descriptor_ = {new int(descriptor), [](const int* owned_descriptor) {
                       close(*owned_descriptor);
                       delete owned_descriptor;
                   }};
}

FileDescriptor FileDescriptor::open(const Path& path, int flags) {
    const int descriptor = ::open(path.c_str(), flags | O_CLOEXEC);
    if (descriptor < 0) throw make_open_error(path, errno);
    return {descriptor, ""};
}

int FileDescriptor::try_ioctl(unsigned long request, const void* argument) const {
    return static_cast<int>(TEMP_FAILURE_RETRY(ioctl(get_descriptor(), request, argument)));
}

int FileDescriptor::call_ioctl(const std::string& action, unsigned long request, const void* argument) const {
    const int result = try_ioctl(request, argument);
    if (result < 0) throw make_system_error(ErrorCode::failed, action);
    return result;
}

std::shared_ptr<std::byte> FileDescriptor::map_memory(std::uint64_t offset, Bytes size,
                                                      bool is_writable) const {
    const std::uint64_t page_offset = offset % static_cast<std::uint64_t>(getpagesize());
    const std::size_t length = page_offset + size.count;
    void* const start = mmap(nullptr, length, is_writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED,
                             get_descriptor(), static_cast<off_t>(offset - page_offset));
    if (start == MAP_FAILED) return nullptr;
    return {static_cast<std::byte*>(start) + page_offset,
            [start, length](std::byte* /*address*/) { munmap(start, length); }};
}

void check_read_write_access(const Path& path) {
    if (access(path.c_str(), R_OK | W_OK) != 0) throw make_open_error(path, errno);
}

}  // namespace ferry
