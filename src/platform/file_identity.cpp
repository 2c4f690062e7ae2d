#include "platform/file_identity.h"

#include <sys/stat.h>

#include <utility>
#include <vector>

#include "core/strings.h"

namespace ferry {
namespace {

namespace fs = std::filesystem;

FileId make_file_id(const struct stat& status) {
    return {.device = status.st_dev,
            .inode = status.st_ino,
            .is_stream = S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode) || S_ISCHR(status.st_mode)};
}

/// Returns `path`, then the target of each symbolic link in turn.
std::vector<Path> follow_links(const Path& path) {
    constexpr std::size_t max_link_count = 40;  // the kernel's limit
    std::error_code error;
    std::vector<Path> chain{fs::absolute(path, error)};
    while (chain.size() <= max_link_count) {
        const Path target = fs::read_symlink(chain.back(), error);
        if (error) break;
        chain.push_back(chain.back().parent_path() / target);
    }
    return chain;
}

}  // namespace

Path resolve_path(const Path& path) {
    Path target = follow_links(path).back();
    std::error_code error;
    const Path resolved = fs::weakly_canonical(target, error);
    if (error) return target;
    return resolved.has_filename() ? resolved : resolved.parent_path();
}

FileId get_file_id(const Path& path) {
    struct stat status{};
    if (stat(path.c_str(), &status) == 0) return make_file_id(status);
    Path ancestor = resolve_path(path);
    Path missing_components;
    while (stat(ancestor.c_str(), &status) != 0 && ancestor.has_relative_path()) {
        missing_components = ancestor.filename() / missing_components;
        ancestor = ancestor.parent_path();
    }
    return {status.st_dev, status.st_ino, missing_components};
}

std::optional<FileId> get_descriptor_id(int descriptor) {
    struct stat status{};
    if (fstat(descriptor, &status) != 0) return std::nullopt;
    return make_file_id(status);
}

std::optional<int> find_named_descriptor(const Path& path) {
    for (const Path& link : follow_links(path)) {
        const std::int64_t descriptor = to_integer(link.filename().native()).value_or(-1);
        std::error_code ignored;
        if (descriptor < 0 || !std::in_range<int>(descriptor)) continue;
        if (fs::equivalent(link.parent_path(), "/proc/self/fd", ignored)) return static_cast<int>(descriptor);
    }
    return std::nullopt;
}

}  // namespace ferry
