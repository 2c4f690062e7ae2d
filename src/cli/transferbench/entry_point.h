#pragma once

#include <span>
#include <string>

namespace ferry::cli::transferbench {

/// Runs a TransferBench command line and returns the exit status. `program` is the name in the usage text.
int run_program(const std::string& program, std::span<const std::string> arguments);

}  // namespace ferry::cli::transferbench
