#pragma once

#include "cli/fleet_options.h"
#include "cli/plan_options.h"

namespace ferry::cli {

struct FleetCommandLine {
    CommonOptions common{};
    PlanArguments plan{};
    bool has_plan = false;  ///< otherwise each host runs `check`
    FleetOptions fleet{};

    [[nodiscard]] CommandFiles list_files() const;
};

/// Defines the options of ferry-fleet, for parsing and for its manual page.
void define_fleet(CLI::App& app, FleetCommandLine& command_line);

/// Returns nullopt if `arguments` request the help or the version, which it prints. Throws Error.
std::optional<FleetCommandLine> parse_fleet_command_line(Arguments arguments);

/// Runs the plan or `check` on this host, as ferry does. Starts the signal thread. Throws Error.
Report measure_host(const FleetCommandLine& command_line, Arguments arguments);

/// Writes a failing verdict to the outputs in `arguments`, even if they are invalid, and calls `print_error`.
int report_failed_fleet_run(Arguments arguments, const Error& error);

}  // namespace ferry::cli
