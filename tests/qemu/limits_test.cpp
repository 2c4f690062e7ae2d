#include "qemu/guest.h"

namespace ferry::test {
namespace {

/// Returns a shell command that runs ferry in a new cgroup, with `value` written to its control `file`.
std::string make_cgroup_command(const char* file, const char* value, const std::string& arguments) {
    return fmt::format("g=/sys/fs/cgroup/job$$; mkdir $g; echo {} >$g/{}; echo $$ >$g/cgroup.procs; ferry {}",
                       value, file, arguments);
}

TEST(Limits, StaysWithinCgroupMemoryLimit) {
    expect_failure(make_cgroup_command("memory.max", "100M", "run -e '1 1 C0 C0 C0' -s 64M"), 2, "128 MiB");
    const ProcessResult check =
        run_shell(make_cgroup_command("memory.max", "100M", "check --samples 1 --format json"));
    ASSERT_EQ(check.exit_status, 0) << check.standard_error;
    expect_verified(Json::parse(check.standard_output)["tables"][0]["rows"], 8);
}

TEST(Limits, UsesOnlyNodesAndCpusOfCpuset) {
    const std::string copy = "run -s 1M --samples 1 --format json -e ";
    const ProcessResult process = run_shell(make_cgroup_command("cpuset.mems", "1", copy + "'1 1 C0 C0 C0'"));
    ASSERT_EQ(process.exit_status, 0) << process.standard_error;
    EXPECT_THAT(process.standard_output,
                AllOf(HasSubstr("on NUMA node 1"), Not(HasSubstr("on NUMA node 0"))));
    expect_failure(make_cgroup_command("cpuset.cpus", "0", copy + "'1 1 C0 C1 C0'"), 3, "CPU");
}

TEST(Limits, KeepsOldFileAndPrintsResultWhenDiskIsFull) {
    const ProcessResult process = run_shell(
        "mkdir /tmp/small; mount -t tmpfs -o size=16k none /tmp/small; cd /tmp/small; echo old >a.html;"
        "ferry topo -o a.html; echo $?; ls -A; cat a.html");
    EXPECT_THAT(process.standard_error, HasSubstr("No space left"));
    EXPECT_THAT(process.standard_output,
                AllOf(HasSubstr("OK: 2 NUMA nodes"), testing::EndsWith("1\na.html\nold\n")));
}

}  // namespace
}  // namespace ferry::test
