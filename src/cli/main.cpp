#include <cstdlib>

#include "cli/command.h"
#include "cli/errors.h"
#include "cli/nvbandwidth/entry_point.h"
#include "cli/signals.h"
#include "cli/transferbench/entry_point.h"
#include "platform/files.h"
#include "platform/resource_limits.h"

namespace {

/// Selects a drop-in by the name of the executable, such as TransferBenchCuda, or by the first argument.
int dispatch_program(std::span<const std::string> arguments) {
    using namespace ferry;
    if (arguments.empty()) return cli::run_ferry({});
    const std::string program = to_lowercase(Path(arguments[0]).filename().string());
    const auto rest = arguments.subspan(1);
    if (program.starts_with("transferbench")) return cli::transferbench::run_program(arguments[0], rest);
    if (program.starts_with("nvbandwidth")) return cli::nvbandwidth::run_program(rest);
    const std::string command = rest.empty() ? "" : to_lowercase(rest[0]);
    if (command == "transferbench")
        return cli::transferbench::run_program("ferry transferbench", rest.subspan(1));
    return command == "nvbandwidth" ? cli::nvbandwidth::run_program(rest.subspan(1)) : cli::run_ferry(rest);
}

}  // namespace

int main(int argc, char** argv) {
    int status = ferry::cli::exit_failed;
    try {
        status = dispatch_program(std::vector<std::string>(argv, argv + argc));
    } catch (const std::exception& error) {
        status = ferry::cli::print_error("ferry", ferry::convert_to_error(error));
    }
    // A driver's exit handlers would block on an unresponsive device.
    if (ferry::cli::get_session_state()->get_hang_count() > 0) std::_Exit(status);
    return status;
}
