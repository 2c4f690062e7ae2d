#include "support/subprocess.h"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <stdexcept>

#include "support/temporary_directory.h"

namespace ferry::test {

Path get_program_path() { return std::filesystem::read_symlink("/proc/self/exe").parent_path() / "ferry"; }

ProcessResult run_shell(const std::string& command_line) {
    const TemporaryDirectory directory;
    std::string script = fmt::format(
        "PATH='{0}':'{0}/drop-in':$PATH; unset FERRY_SIM FERRY_GPUS FERRY_FAULT FERRY_TIMEOUT; exec "
        "</dev/null >'{1}/out' 2>'{1}/err'\n{2}",
        get_program_path().parent_path().string(), directory.get_path().string(), command_line);
    std::string name = "sh";
    std::string flag = "-c";
    const std::array<char*, 4> arguments{name.data(), flag.data(), script.data(), nullptr};
    pid_t child = 0;
    int status = 0;
    rusage usage{};
    if (posix_spawnp(&child, name.c_str(), nullptr, nullptr, arguments.data(), environ) != 0 ||
        wait4(child, &status, 0, &usage) != child) {
        throw std::runtime_error("cannot run " + command_line);
    }
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, directory.read_file("out"),
            directory.read_file("err"), 1_KiB * static_cast<std::uint64_t>(usage.ru_maxrss)};
}

}  // namespace ferry::test
