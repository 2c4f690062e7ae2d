#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "core/non_copyable.h"
#include "ferry/units.h"

namespace ferry {

using Path = std::filesystem::path;

struct CloseFile {
    void operator()(std::FILE* file) const noexcept { (void)std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// Returns `path` for a message, with control characters escaped.
std::string format_path(const Path& path);
/// Reads at most `max_file_size` bytes, and does not follow a symbolic link. Returns "" on failure.
std::string read_file_prefix(const Path& path, Bytes max_file_size);
/// Returns the last component of a symbolic link's target, or "" if `path` is not a link.
std::string read_link_target_name(const Path& path);
/// Reads a file that the user named; "-" is standard input. Throws Error, also if it exceeds `max_file_size`.
std::string read_input_file(const std::string& name, Bytes max_file_size);

/// Throws the Error that `write_file_atomically` is likely to, so that a bad path is rejected before a run.
void check_writable(const Path& path);

struct OutputFile {
    Path path;
    std::stop_token stop_token;  ///< cancels a wait for the reader of a named pipe
    File file{};
};

/// Writes a file in chunks, and replaces the previous content only in `commit`. All members throw Error.
class AtomicFileWriter : NonCopyable {
public:
    explicit AtomicFileWriter(const Path& path, std::stop_token stop_token = {});
    ~AtomicFileWriter();

    void append(std::string_view text);
    /// `path` must be in the same directory as the constructor's.
    void commit(const Path& path);

private:
    OutputFile output_;
    Path temporary_path_;  // empty for a pipe or a terminal, which is written directly
};

/// A file whose lines are on disk when `append` returns. All members throw Error.
class AppendOnlyLog {
public:
    /// `header` is written if the file is empty.
    AppendOnlyLog(const Path& path, std::string_view header, std::stop_token stop_token = {});
    void append(std::string_view lines);

private:
    OutputFile output_;
};

/// If this throws Error, the file keeps its previous content.
void write_file_atomically(const Path& path, std::string_view content, std::stop_token stop_token = {});
/// Returns `path`, or if that is a non-empty file, an unused name beside it such as result.TAG.json.
Path find_unused_path(const Path& path, std::string_view tag);

/// Returns whether `path`, such as /dev/stdout, names the same file as standard output.
bool is_standard_output(const Path& path);
/// Writes to standard output. Throws Error on failure.
void print(std::string_view text);

}  // namespace ferry
