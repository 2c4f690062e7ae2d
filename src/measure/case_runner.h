#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/machine.h"
#include "measure/options.h"
#include "report/keys.h"

namespace ferry {

struct CaseStatus {
    Status status = Status::ok;
    std::string reason{};
    std::optional<SkipCause> skip_cause{};  ///< set if `status` is `skipped`

    [[nodiscard]] bool is_ok() const { return status == Status::ok; }
    [[nodiscard]] bool is_dry_run() const { return skip_cause == SkipCause::dry_run; }
    [[nodiscard]] bool is_interrupted() const { return skip_cause == SkipCause::interrupted; }
};

/// Converts the Error that ended a case to its status.
CaseStatus make_case_status(const Error& error);
/// Sets `status` in `row` and, unless that is `ok`, `reason`; also `skip_cause` for a skipped case.
Record& set_case_status(Record& row, const CaseStatus& status);

/// One unit of work that yields a status.
struct Case {
    std::string name{};
    /// The accelerators in use. A timeout excludes only these from later cases, or all devices if empty.
    std::vector<const Device*> devices{};
    /// Called first, in dry runs too. Throws Error with the code `unavailable` to skip the case.
    std::function<void()> check_support{};
    /// Selects the errors that end the command: `run_case` rethrows them.
    std::function<bool(const Error&)> is_fatal{};
    bool is_repetition = false;  ///< of the previous case, so that it is not reported as progress
};

/// The only code for dry runs, progress, skipping after a timeout, and converting Error to Status. While it
/// exists, a stop request on `context.stop_token` interrupts every wait on the devices of `machine`.
class CaseRunner {
public:
    /// Throws Error if `context` is invalid.
    CaseRunner(const Machine& machine, RunContext context);

    /// Sets the number of cases that are still to run, for the progress callback.
    void set_remaining_count(std::size_t case_count) { total_count_ = done_count_ + case_count; }
    /// Calls `measure`, except in a dry run, after a stop request, or after a timeout that affects the case.
    CaseStatus run_case(const Case& test_case, const std::function<void()>& measure);
    /// Skips later cases on `devices`, or all later cases if it is empty. `name` is the case that timed out.
    void record_timeout(const std::string& name, std::span<const Device* const> devices = {});

    [[nodiscard]] const RunContext& get_context() const { return context_; }
    [[nodiscard]] bool is_stop_requested() const { return session_->is_stop_requested(); }
    /// Whether all later cases will be skipped because of a timeout.
    [[nodiscard]] bool has_timed_out() const { return find_timeout({}) != nullptr; }

private:
    struct Timeout {
        std::string case_name;
        const Device* device;  ///< null for all devices
    };
    [[nodiscard]] const Timeout* find_timeout(std::span<const Device* const> devices) const;

    RunContext context_;
    std::shared_ptr<SessionState> session_;
    StopLink stop_link_;
    std::size_t done_count_ = 0;
    std::size_t total_count_ = 0;
    std::vector<Timeout> timeouts_;
};

}  // namespace ferry
