#include "cli/signals.h"

#include <semaphore.h>

#include <csignal>
#include <thread>

#include "core/deadline.h"

namespace ferry::cli {
namespace {

struct SignalState {
    std::shared_ptr<SessionState> session = std::make_shared<SessionState>();
    std::stop_source stop_source;
    StopLink stop_link{session, stop_source.get_token()};
    sem_t stop_semaphore{};
    std::atomic<Clock::time_point> first_signal_time;
};

SignalState& get_signal_state() {
    static auto* const state = new SignalState;  // never destroyed, since a signal may arrive during exit
    return *state;
}

void handle_stop_signal(int number) {
    const auto now = Clock::now();
    Clock::time_point first_time;
    if (get_signal_state().first_signal_time.compare_exchange_strong(first_time, now)) {
        sem_post(&get_signal_state().stop_semaphore);
    } else if (now - first_time > Seconds{1}) {
        // An earlier repeat is ignored: timeout(1) and make forward a signal that also arrives directly.
        (void)std::signal(number, SIG_DFL);
        (void)std::raise(number);
    }
}

}  // namespace

const std::shared_ptr<SessionState>& get_session_state() { return get_signal_state().session; }

std::stop_token get_stop_token() { return get_signal_state().stop_source.get_token(); }

void start_signal_thread() {
    if (static bool is_started = false; std::exchange(is_started, true)) return;
    SignalState& state = get_signal_state();
    sem_init(&state.stop_semaphore, 0, 0);
    // request_stop is not async-signal-safe. sigwait would need blocked signals, which the child processes of
    // a driver or of MPI would inherit.
    std::thread([&state] {
        while (sem_wait(&state.stop_semaphore) != 0) {
        }
        state.stop_source.request_stop();
    }).detach();
    for (const int number :
         {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGXCPU, SIGPWR}) {
        // A signal that nohup ignores or that a profiler handles keeps its disposition.
        struct sigaction action{};
        sigaction(number, nullptr, &action);
        if (number == SIGINT || number == SIGTERM || action.sa_handler == SIG_DFL)
            (void)std::signal(number, handle_stop_signal);
    }
    (void)std::signal(SIGCONT, [](int /*number*/) { get_session_state()->record_suspension(); });
}

}  // namespace ferry::cli
