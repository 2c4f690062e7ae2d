#include "platform/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <random>
#include <thread>

#include "core/deadline.h"
#include "core/strings.h"
#include "platform/file_descriptor.h"
#include "platform/file_identity.h"

namespace ferry {
namespace {

namespace fs = std::filesystem;

/// Timeout for a named pipe to get a reader, or to accept a byte.
constexpr Seconds pipe_timeout{10};
constexpr std::chrono::milliseconds pipe_poll_interval{20};

Error make_write_error(ErrorCode code, const Path& path, int error_number = errno) {
    return make_system_error(code, "write " + format_path(path), {}, error_number);
}

Error make_pipe_error(const Path& path) {
    return {ErrorCode::failed, "cannot write " + format_path(path) + ": no process reads this pipe",
            "start the reader first"};
}

/// A pipe, a device or an open descriptor such as /dev/stderr is written directly, never replaced.
bool is_stream(const Path& path) {
    std::error_code ignored;
    return fs::is_other(path, ignored) || find_named_descriptor(path);
}

/// Owns `descriptor`, which is the result of opening `path`.
File adopt_descriptor(int descriptor, const Path& path) {
    File file(descriptor < 0 ? nullptr : fdopen(descriptor, "w"));
    if (!file) throw make_write_error(ErrorCode::failed, path);
    return file;
}

File open_stream(const OutputFile& output) {
    const Path& path = output.path;
    // Opening /dev/stderr again would write at another offset than the shell's redirection does.
    if (const auto descriptor = find_named_descriptor(path))
        return adopt_descriptor(fcntl(*descriptor, F_DUPFD_CLOEXEC, 0), path);
    std::error_code ignored;
    const bool is_fifo = fs::is_fifo(path, ignored);
    for (const auto deadline = get_deadline(pipe_timeout);; std::this_thread::sleep_for(pipe_poll_interval)) {
        const int descriptor =
            open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY | (is_fifo ? O_NONBLOCK : 0));
        if (descriptor >= 0 || !is_fifo || errno != ENXIO) return adopt_descriptor(descriptor, path);
        if (output.stop_token.stop_requested() || Clock::now() >= deadline) throw make_pipe_error(path);
    }
}

void wait_until_writable(const OutputFile& output) {
    const auto start_time = Clock::now();
    pollfd request{fileno(output.file.get()), POLLOUT, 0};
    while (::poll(&request, 1, static_cast<int>(pipe_poll_interval.count())) <= 0) {
        if (Clock::now() - start_time >= (output.stop_token.stop_requested() ? grace_period : pipe_timeout))
            throw make_pipe_error(output.path);
    }
}

/// Bypasses the stdio buffer, so that nothing is written after a failure.
void write_all(const OutputFile& output, std::string_view text) {
    while (!text.empty()) {
        const ssize_t count = write(fileno(output.file.get()), text.data(), text.size());
        if (count >= 0)
            text.remove_prefix(static_cast<std::size_t>(count));
        else if (errno == EAGAIN)
            wait_until_writable(output);
        else if (errno != EINTR)
            throw make_write_error(ErrorCode::failed, output.path);
    }
}

/// Keeps the inode of `target`. Space is reserved first, so that a full disk leaves the old content.
bool overwrite_in_place(int source, off_t size, const Path& target) {
    const File file = adopt_descriptor(open(target.c_str(), O_WRONLY | O_CLOEXEC), target);
    const int destination = fileno(file.get());
    if (size > 0 && fallocate(destination, FALLOC_FL_KEEP_SIZE, 0, size) != 0 && errno != EOPNOTSUPP)
        return false;
    for (off_t offset = 0; offset < size;) {
        if (sendfile(destination, source, &offset, static_cast<std::size_t>(size - offset)) <= 0)
            return false;
    }
    return ftruncate(destination, size) == 0 && fsync(destination) == 0;
}

/// A log of an earlier release may lack the last columns of `header`.
void check_log_header(const Path& path, std::string_view header) {
    const std::string file_prefix = read_file_prefix(resolve_path(path), 4_KiB);
    const auto columns = split_string(trim_whitespace(split_string(file_prefix, '\n').front()), ',');
    const auto expected_columns = split_string(trim_whitespace(header), ',');
    const auto is_expected = [&](auto column) { return std::ranges::contains(expected_columns, column); };
    if (2 * columns.size() > expected_columns.size() && std::ranges::all_of(columns, is_expected)) return;
    throw Error(ErrorCode::bad_input,
                format_path(path) + " is not a ferry log: its first line is not the log's header",
                "name a new file or an existing log");
}

}  // namespace

std::string format_path(const Path& path) { return escape_control_characters(path.native()); }

std::string read_file_prefix(const Path& path, Bytes max_file_size) {
    // Without O_NONBLOCK, a named pipe at `path` would block.
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0) return {};
    std::string bytes;
    std::array<char, 4096> block;
    for (ssize_t count = 0;
         (count = read(file, block.data(), std::min(block.size(), max_file_size.count - bytes.size()))) > 0;)
        bytes.append(block.data(), static_cast<std::size_t>(count));
    close(file);
    return bytes;
}

std::string read_link_target_name(const Path& path) {
    std::error_code ignored;
    return fs::read_symlink(path, ignored).filename();
}

std::string read_input_file(const std::string& name, Bytes max_file_size) {
    const File opened_file(name == "-" ? nullptr : std::fopen(name.c_str(), "re"));
    std::FILE* file = name == "-" ? stdin : opened_file.get();
    std::string text;
    std::array<char, 4096> block{};
    while (file != nullptr && text.size() <= max_file_size.count && std::feof(file) == 0 &&
           std::ferror(file) == 0)
        text.append(block.data(), std::fread(block.data(), 1, block.size(), file));
    if (const int error_number = errno; file == nullptr || std::ferror(file) != 0)
        throw make_system_error(ErrorCode::bad_input, "read " + format_path(name), {}, error_number);
    if (text.size() > max_file_size.count)
        throw Error(ErrorCode::bad_input, format_path(name) + " is too large",
                    "the limit is " + to_string(max_file_size));
    return text;
}

void check_writable(const Path& path) {
    if (const auto descriptor = find_named_descriptor(path)) {
        const int flags = fcntl(*descriptor, F_GETFL);
        if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY)
            throw make_write_error(ErrorCode::bad_input, path, EBADF);
        return;
    }
    std::error_code ignored;
    if (!path.has_filename() || fs::is_directory(path, ignored))
        throw make_write_error(ErrorCode::bad_input, path, EISDIR);
    if (access(path.c_str(), W_OK) != 0 && errno != ENOENT)
        throw make_write_error(ErrorCode::bad_input, path);
    if (!is_stream(path) && access(resolve_path(path).parent_path().c_str(), W_OK) != 0)
        throw make_write_error(ErrorCode::bad_input, path);
}

AtomicFileWriter::AtomicFileWriter(const Path& path, std::stop_token stop_token)
    : output_{path, std::move(stop_token)} {
    if (is_stream(path)) {
        output_.file = open_stream(output_);
        return;
    }
    const Path directory = resolve_path(path).parent_path();
    temporary_path_ = directory / fmt::format(".ferry-{:08x}.tmp", std::random_device{}());
    // Without a name, nothing remains if the process is killed. NFS does not support O_TMPFILE.
    int descriptor = open(directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, DEFFILEMODE);
    if (descriptor < 0)
        descriptor = open(temporary_path_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, DEFFILEMODE);
    output_.file = adopt_descriptor(descriptor, path);
}

AtomicFileWriter::~AtomicFileWriter() {
    if (!temporary_path_.empty()) (void)std::remove(temporary_path_.c_str());
}

void AtomicFileWriter::append(std::string_view text) { write_all(output_, text); }

void AtomicFileWriter::commit(const Path& path) {
    if (temporary_path_.empty()) return;
    const auto check_success = [&](bool has_succeeded) {
        if (!has_succeeded) throw make_write_error(ErrorCode::failed, path);
    };
    const int descriptor = fileno(output_.file.get());
    const Path target = resolve_path(path);
    struct stat temporary_status{};
    check_success(fstat(descriptor, &temporary_status) == 0);
    if (struct stat previous_status{}; stat(target.c_str(), &previous_status) == 0) {
        // A rename would lose the hard links, or an owner that this user cannot assign.
        if (previous_status.st_nlink > 1 ||
            fchown(descriptor, previous_status.st_uid, previous_status.st_gid) != 0)
            return check_success(overwrite_in_place(descriptor, temporary_status.st_size, target));
        check_success(fchmod(descriptor, previous_status.st_mode & ACCESSPERMS) == 0);
    }
    check_success(fsync(descriptor) == 0);
    const std::string unnamed_file = fmt::format("/proc/self/fd/{}", descriptor);
    check_success(
        access(temporary_path_.c_str(), F_OK) == 0 ||
        linkat(AT_FDCWD, unnamed_file.c_str(), AT_FDCWD, temporary_path_.c_str(), AT_SYMLINK_FOLLOW) == 0);
    check_success(std::rename(temporary_path_.c_str(), target.c_str()) == 0);
    temporary_path_.clear();
}

AppendOnlyLog::AppendOnlyLog(const Path& path, std::string_view header, std::stop_token stop_token)
    : output_{path, std::move(stop_token)} {
    if (is_stream(path)) {
        output_.file = open_stream(output_);
        append(header);
        return;
    }
    const int descriptor = open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, DEFFILEMODE);
    if (descriptor < 0) throw make_write_error(ErrorCode::bad_input, path);
    output_.file = adopt_descriptor(descriptor, path);
    const off_t size = lseek(descriptor, 0, SEEK_END);
    if (size <= 0) {
        append(header);
        return;
    }
    check_log_header(path, header);
    // A power failure can leave an unterminated line.
    if (char last_character = 0;
        pread(descriptor, &last_character, 1, size - 1) == 1 && last_character != '\n')
        append("\n");
}

void AppendOnlyLog::append(std::string_view lines) {
    const int descriptor = fileno(output_.file.get());
    const off_t previous_size = is_stream(output_.path) ? -1 : lseek(descriptor, 0, SEEK_END);
    try {
        write_all(output_, lines);
    } catch (const Error&) {
        // Removes the partial line that a full disk leaves.
        if (previous_size >= 0) std::ignore = ftruncate(descriptor, previous_size);
        throw;
    }
    if (previous_size >= 0 && fdatasync(descriptor) != 0)
        throw make_write_error(ErrorCode::failed, output_.path);
}

void write_file_atomically(const Path& path, std::string_view content, std::stop_token stop_token) {
    AtomicFileWriter file(path, std::move(stop_token));
    file.append(content);
    file.commit(path);
}

Path find_unused_path(const Path& path, std::string_view tag) {
    Path candidate = path;
    std::error_code ignored;
    for (int attempt = 1; fs::is_regular_file(candidate, ignored); ++attempt) {
        if (is_stream(candidate) || fs::is_empty(candidate, ignored)) break;
        const std::string suffix = attempt == 1 ? "" : fmt::format("-{}", attempt);
        candidate = Path(path).replace_extension(std::string(tag) + suffix + path.extension().string());
    }
    return candidate;
}

bool is_standard_output(const Path& path) { return get_file_id(path) == get_descriptor_id(STDOUT_FILENO); }

void print(std::string_view text) {
    if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
    const int error_number = errno;
    // A closed reader, such as head or a terminal that hung up, does not fail the run.
    const bool is_terminal_closed =
        error_number == EIO && get_descriptor_id(STDOUT_FILENO).value_or(FileId{}).is_stream;
    if (error_number != EPIPE && !is_terminal_closed)
        throw make_system_error(ErrorCode::failed, "write to standard output", {}, error_number);
}

}  // namespace ferry
