#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "platform/files.h"
#include "platform/resource_limits.h"
#include "support/errors.h"
#include "support/temporary_directory.h"

namespace ferry::test {
namespace {

constexpr std::string_view log_header = "clock,time_s,direction\n";

TEST(OutputFiles, PreservesHardLinksAndDanglingSymbolicLinks) {
    const TemporaryDirectory directory;
    std::filesystem::create_hard_link(directory.write_file("first", "old content"),
                                      directory.get_path() / "second");
    write_file_atomically(directory.get_path() / "first", "new");
    EXPECT_EQ(directory.read_file("second"), "new");
    std::filesystem::create_symlink("target", directory.get_path() / "link");
    write_file_atomically(directory.get_path() / "link", "new");
    EXPECT_EQ(directory.read_file("target"), "new");
}

TEST(OutputFiles, PreservesOwner) {
    constexpr unsigned owner = 1234;
    const TemporaryDirectory directory;
    const std::string file = directory.write_file("r.json", "old");
    if (chown(file.c_str(), owner, owner) != 0) GTEST_SKIP() << "this user cannot change a file's owner";
    write_file_atomically(file, "new");
    struct stat status{};
    ASSERT_EQ(stat(file.c_str(), &status), 0);
    EXPECT_EQ(status.st_uid, owner);
    EXPECT_EQ(status.st_gid, owner);
}

TEST(OutputFiles, CreatesNoDirectoryEntryBeforeCommit) {
    const TemporaryDirectory directory;
    const int probe = open(directory.get_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR);
    if (probe < 0) GTEST_SKIP() << "this file system has no O_TMPFILE";
    close(probe);
    AtomicFileWriter file(directory.get_path() / "raw.csv");
    file.append("samples");
    EXPECT_TRUE(std::filesystem::is_empty(directory.get_path()));
}

TEST(OutputFiles, StopsWaitingForPipeReaderWhenCanceled) {
    const TemporaryDirectory directory;
    const Path pipe = directory.get_path() / "pipe";
    ASSERT_EQ(mkfifo(pipe.c_str(), S_IRWXU), 0);
    std::stop_source stop_source;
    stop_source.request_stop();
    EXPECT_THAT(capture_error_message([&] { write_file_atomically(pipe, "x", stop_source.get_token()); }),
                HasSubstr("no process reads this pipe"));
    const int idle_reader = open(pipe.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    EXPECT_THAT(capture_error_message([&] {
                    write_file_atomically(pipe, std::string((4_MiB).count, 'x'), stop_source.get_token());
                }),
                HasSubstr("no process reads this pipe"));
    close(idle_reader);
}

TEST(OutputFiles, AppendsToLogOnlyWithKnownHeader) {
    const TemporaryDirectory directory;
    AppendOnlyLog(directory.write_file("log", "clock,time_s\n1,"), log_header).append("2,2,h2d\n");
    EXPECT_EQ(directory.read_file("log"), "clock,time_s\n1,\n2,2,h2d\n");
    EXPECT_THAT(capture_error_message(
                    [&] { AppendOnlyLog(directory.write_file("other", "clock,name\n"), log_header); }),
                HasSubstr("not a ferry log"));
    EXPECT_EQ(directory.read_file("other"), "clock,name\n");
}

TEST(OutputFiles, RemovesPartialLineAfterFailedAppend) {
    const TemporaryDirectory directory;
    AppendOnlyLog log(directory.get_path() / "log", log_header);
    rlimit original{};
    ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &original), 0);
    const rlimit lowered{log_header.size() + 3, original.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &lowered), 0);
    const std::string message = capture_error_message([&] { log.append("1,1,h2d\n"); });
    setrlimit(RLIMIT_FSIZE, &original);
    (void)std::signal(SIGXFSZ, handler);
    EXPECT_THAT(message, HasSubstr("cannot write"));
    EXPECT_EQ(directory.read_file("log"), log_header);
}

TEST(ResourceLimits, NamesExhaustedResourceAndLimit) {
    const Error error = convert_to_error(std::system_error(EAGAIN, std::generic_category()));
    EXPECT_EQ(error.code(), ErrorCode::unavailable);
    EXPECT_THAT(error.message(), AllOf(HasSubstr("cannot create a thread"), HasSubstr("pids.max")));
    EXPECT_THAT(convert_to_error(std::bad_alloc()).message(), StartsWith("out of memory; raise "));
    EXPECT_EQ(convert_to_error(std::logic_error("other")).code(), ErrorCode::failed);
}

}  // namespace
}  // namespace ferry::test
