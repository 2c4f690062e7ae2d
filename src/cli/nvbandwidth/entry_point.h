#pragma once

#include <span>
#include <string>

namespace ferry::cli::nvbandwidth {

/// Runs an nvbandwidth command line, given without the program's name. Returns the exit status.
int run_program(std::span<const std::string> arguments);

}  // namespace ferry::cli::nvbandwidth
