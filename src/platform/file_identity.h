#pragma once

#include <sys/types.h>

#include <optional>

#include "platform/files.h"

namespace ferry {

/// Identifies a file, whichever symbolic link, hard link or relative path names it.
struct FileId {
    dev_t device = 0;
    ino_t inode = 0;
    /// For a file that does not exist yet: its path below the directory that `inode` identifies.
    Path missing_components{};
    /// A pipe, socket or character device: it has no content that a write could replace.
    bool is_stream = false;

    bool operator==(const FileId& rhs) const {
        return device == rhs.device && inode == rhs.inode && missing_components == rhs.missing_components;
    }
};

FileId get_file_id(const Path& path);
/// Returns nullopt if `descriptor` is not open.
std::optional<FileId> get_descriptor_id(int descriptor);

/// Returns the absolute path without symbolic links, also if the last link dangles. A path that cannot be
/// resolved is only made absolute.
Path resolve_path(const Path& path);

/// Returns the descriptor of this process that `path` names, as /dev/stderr and /dev/fd/3 do.
std::optional<int> find_named_descriptor(const Path& path);

}  // namespace ferry
