// ferry's commands as library calls. See docs/library.md.

#pragma once

#include <functional>
#include <memory>
#include <span>
#include <stop_token>

#include "ferry/error.h"
#include "ferry/options/check.h"
#include "ferry/options/doctor.h"
#include "ferry/options/effects.h"
#include "ferry/options/fleet.h"
#include "ferry/options/latency.h"
#include "ferry/options/presets.h"
#include "ferry/options/run.h"
#include "ferry/options/stream.h"
#include "ferry/options/window.h"

namespace ferry {

struct SessionHooks;

/// Measures one machine. Devices are opened by the first call that needs them. A call frees its buffers and
/// restores the calling thread's current GPU before it returns. Calls from several threads are serialized.
///
/// Each call throws Error for an invalid request, or if it is canceled while it opens devices. After that, a
/// failure is a row with a status, and a stop request returns the finished rows with `Report::interrupted`.
class Session {
public:
    /// `context` applies to every call, so its stop token cancels them all.
    FERRY_API explicit Session(MachineOptions machine = {}, RunContext context = {});
    /// For ferry's own programs and tests.
    FERRY_API Session(MachineOptions machine, RunContext context, const SessionHooks& hooks);
    FERRY_API Session(Session&&) noexcept;
    FERRY_API Session& operator=(Session&&) noexcept;
    FERRY_API ~Session();

    FERRY_API Report run_plan(Plan plan, const RunOptions& options = {},
                              const std::stop_token& stop_token = {});
    FERRY_API Report run_check(const CheckOptions& options = {}, const std::stop_token& stop_token = {});
    FERRY_API Report run_preset(const PresetOptions& options, const std::stop_token& stop_token = {});
    FERRY_API Report run_window(const WindowOptions& options, const std::stop_token& stop_token = {});
    /// In these, `options.device` defaults to the `device` of the session's MachineOptions.
    FERRY_API Report run_latency(LatencyOptions options = {}, const std::stop_token& stop_token = {});
    FERRY_API Report run_stream(StreamOptions options, const std::stop_token& stop_token = {});
    FERRY_API Report run_effects(EffectsOptions options = {}, const std::stop_token& stop_token = {});

    /// `on_report` may add findings to each report before they are sorted and summarized.
    FERRY_API void set_report_callback(std::function<void(Report&)> on_report);
    /// Whether the open devices are simulated or emulated. In a callback, every other call throws Error.
    [[nodiscard]] FERRY_API bool is_simulated() const;

private:
    struct Impl;
    std::unique_ptr<Impl> impl_;
};

/// As `ferry doctor`, which opens no device, and `ferry topo`. These and the following throw Error.
FERRY_API Report diagnose_system(const DoctorOptions& options = {}, const std::stop_token& stop_token = {});
FERRY_API Report describe_topology(const DoctorOptions& options = {}, const std::stop_token& stop_token = {});

/// As `ferry compare`: returns the changes from the runs in `baseline` to each of `candidates`.
FERRY_API Report compare_reports(std::span<const SavedReport> baseline,
                                 std::span<const SavedReport> candidates, const CompareOptions& options = {});
FERRY_API Report compare_reports(const Report& baseline, const Report& candidate,
                                 const CompareOptions& options = {});

/// As `ferry report` for the results of several hosts: returns one report that names the outliers.
FERRY_API Report merge_reports(std::span<const Report> reports, const MergeOptions& options = {});

}  // namespace ferry
