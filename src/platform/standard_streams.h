#pragma once

#include <string_view>

namespace ferry {

/// Ignores SIGPIPE and SIGXFSZ, so that writes fail with an error, and opens /dev/null on each closed
/// standard descriptor, so that no output file gets its number. Only programs call this.
void protect_standard_streams();

/// Writes to standard error. A failure is ignored: it must not prevent a result from being saved.
void print_diagnostic(std::string_view text);

}  // namespace ferry
