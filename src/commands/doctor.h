#pragma once

#include <memory>

#include "core/session_state.h"
#include "ferry/options/doctor.h"
#include "ferry/report.h"

namespace ferry {

/// Opens no device. Throws Error.
Report run_doctor(const DoctorOptions& options, const std::shared_ptr<SessionState>& session);
/// Starts the GPU runtime, unless `options.sysroot` is set. Throws Error.
Report run_topo(const DoctorOptions& options, const std::shared_ptr<SessionState>& session);

}  // namespace ferry
