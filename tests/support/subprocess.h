#pragma once

#include <string>
#include <vector>

#include "platform/files.h"

namespace ferry::test {

struct ProcessResult {
    int exit_status = 0;
    std::string standard_output;
    std::string standard_error;
    Bytes peak_memory;
};

Path get_program_path();

/// Runs `command_line` with sh. `ferry` and its drop-in links resolve to those of this build.
ProcessResult run_shell(const std::string& command_line);

}  // namespace ferry::test
