// Exit statuses, and the text of errors and warnings.

#pragma once

#include <string>
#include <string_view>

#include "core/machine.h"
#include "ferry/options/measurement.h"

namespace ferry::cli {

inline constexpr int exit_success = 0;
inline constexpr int exit_failed = 1;
inline constexpr int exit_bad_input = 2;
inline constexpr int exit_unavailable = 3;
/// The status that a shell reports for a process that SIGINT terminated.
inline constexpr int exit_interrupted = 130;

constexpr int get_exit_status(ErrorCode code) {
    switch (code) {
        case ErrorCode::bad_input: return exit_bad_input;
        case ErrorCode::unavailable: return exit_unavailable;
        case ErrorCode::interrupted: return exit_interrupted;
        default: return exit_failed;
    }
}

/// Replaces each library option in `text`, such as option 'block_size', with its flag, such as --block.
/// Skips those that occur in the command line of this process or in `saved_arguments`.
std::string replace_option_names(std::string_view text, std::string_view saved_arguments = {});
/// Does so in the summary, the findings, and the rows' reasons, evidence and hints.
void replace_option_names(Report& report);

/// Prints `error` on standard error, and returns its exit status.
int print_error(std::string_view program, const Error& error);

/// Returns one line for each warning that the output format of a drop-in cannot express.
std::vector<std::string> list_warnings(const Machine& machine, Fault fault);

/// Throws Error with the code `bad_input` if `is_invalid`.
void reject_if(bool is_invalid, const std::string& cause, const std::string& hint = "remove the option");

}  // namespace ferry::cli
