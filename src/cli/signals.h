#pragma once

#include <memory>
#include <stop_token>

#include "core/session_state.h"

namespace ferry::cli {

/// Returns the state that all Sessions and Machines of this process share.
const std::shared_ptr<SessionState>& get_session_state();
/// Returns the token on which the signal thread requests a stop.
std::stop_token get_stop_token();

/// Makes the first terminating signal, such as SIGINT, request a stop on that token and in that state. A
/// signal more than 1 s later ends the process. Call this after any fork(). Further calls have no effect.
void start_signal_thread();

}  // namespace ferry::cli
