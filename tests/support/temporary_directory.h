#pragma once

#include <string>

#include "platform/files.h"

namespace ferry::test {

/// A new directory that the destructor removes.
class TemporaryDirectory : NonCopyable {
public:
    TemporaryDirectory();
    ~TemporaryDirectory();

    [[nodiscard]] const Path& get_path() const { return path_; }
    /// Also creates the parent directories. Returns the file's path.
    // NOLINTNEXTLINE(modernize-use-nodiscard)
    std::string write_file(const Path& name, const std::string& content) const;
    [[nodiscard]] std::string read_file(const Path& name) const {
        return read_input_file(path_ / name, 1_GiB);
    }

private:
    Path path_;
};

}  // namespace ferry::test
