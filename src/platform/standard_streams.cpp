#include "platform/standard_streams.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

namespace ferry {

void protect_standard_streams() {
    (void)std::signal(SIGPIPE, SIG_IGN);
    (void)std::signal(SIGXFSZ, SIG_IGN);
    for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        // open returns the lowest free number.
        if (fcntl(descriptor, F_GETFD) < 0) (void)open("/dev/null", O_RDWR);
    }
}

void print_diagnostic(std::string_view text) { (void)std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace ferry
