#include "platform/sigbus_guard.h"

#include <csetjmp>
#include <csignal>

namespace ferry {
namespace {

thread_local sigjmp_buf* sigbus_jump_buffer = nullptr;

/// Clears the pointer also if the guarded function throws.
struct JumpBufferScope {
    ~JumpBufferScope() { sigbus_jump_buffer = nullptr; }
};

void handle_sigbus(int signal_number) {
    if (sigbus_jump_buffer != nullptr) siglongjmp(*sigbus_jump_buffer, 1);
    // The access is repeated, and then terminates the process.
    (void)std::signal(signal_number, SIG_DFL);
}

}  // namespace

bool run_with_sigbus_guard(const std::function<void()>& access_memory) {
    [[maybe_unused]] static const int install_status = [] {
        struct sigaction action{};
        action.sa_handler = handle_sigbus;
        action.sa_flags = SA_NODEFER;  // the jump would otherwise leave the signal blocked
        return sigaction(SIGBUS, &action, nullptr);
    }();
    sigjmp_buf jump_buffer;
    const JumpBufferScope scope;
    if (sigsetjmp(jump_buffer, 0) != 0) return false;
    sigbus_jump_buffer = &jump_buffer;
    access_memory();
    return true;
}

}  // namespace ferry
