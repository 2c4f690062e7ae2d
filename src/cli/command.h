#pragma once

#include <map>
#include <memory>

#include "cli/common_options.h"
#include "core/non_copyable.h"
#include "ferry/session.h"

namespace ferry::cli {

/// One command of the program ferry. It owns its options, and its members throw Error.
class Command : NonCopyable {
public:
    virtual ~Command() = default;

    virtual void add_options(CLI::App& app) = 0;
    /// Sets dependent options, and rejects an option that has no effect. `app` is the innermost subcommand.
    virtual void complete_options(const CLI::App& /*app*/) {}
    [[nodiscard]] CommandFiles list_all_files() const;
    /// Returns the exit status. `arguments` are the whole command line, which the report records.
    virtual int execute(Arguments arguments) = 0;

    CommonOptions common;

private:
    /// Returns the files of the options that are not in `common`.
    [[nodiscard]] virtual CommandFiles list_files() const { return {}; }
};

/// A command that makes one report of this machine or of a simulated one.
class MachineCommand : public Command {
public:
    /// An override must call this.
    void complete_options(const CLI::App& app) override { check_common_options(app, common, get_scope()); }
    int execute(Arguments arguments) override;

private:
    [[nodiscard]] virtual DiscoveryScope get_scope() const;
    virtual Report make_report() = 0;
    /// Whether `report` may replace an existing file.
    [[nodiscard]] virtual bool is_complete(const Report& report) const;
};

/// Returns a Session with a progress bar, which signals cancel. Until this call, Ctrl-C ends the process.
Session open_session(const CommonOptions& common, int transfers_per_gpu = 1);

/// Adds `arguments` to the settings of `report`, and replaces the option names in it with flags.
void record_arguments(Report& report, Arguments arguments);
/// Also applies FERRY_HOST, and says in the summary if FERRY_SIM is in effect.
void record_command_line(Report& report, const CommonOptions& common, Arguments arguments);

/// The parsed options of a run that ended without a report.
struct FailedRun {
    CommonOptions common{};
    std::optional<CommandFiles> files{};  ///< unset if the command line is invalid
};

/// Reads only the output options of an invalid command line.
FailedRun scan_output_options(Arguments arguments);

/// Writes a failing verdict of `command` to the destinations that a monitor or a scheduler reads, which are
/// those in the formats prometheus and line.
void write_failure_verdict(const std::string& command, const FailedRun& run, const Error& error);

/// Each is defined in commands/, and has a row in command_table.cpp.
std::unique_ptr<Command> make_check_command();
std::unique_ptr<Command> make_run_command();
std::unique_ptr<Command> make_preset_command();
std::unique_ptr<Command> make_latency_command();
std::unique_ptr<Command> make_stream_command();
std::unique_ptr<Command> make_window_command();
std::unique_ptr<Command> make_effects_command();
std::unique_ptr<Command> make_topo_command();
std::unique_ptr<Command> make_doctor_command();
std::unique_ptr<Command> make_compare_command();
std::unique_ptr<Command> make_report_command();

/// Maps each command's CLI::App to its Command. The program's own App is another instance of `check`.
using CommandMap = std::map<const CLI::App*, std::unique_ptr<Command>>;

/// Defines the commands and options of ferry, for parsing and for its manual page.
CommandMap define_ferry(CLI::App& app);

/// Runs a command line of ferry, without the program name, and returns the exit status.
int run_ferry(Arguments arguments);

}  // namespace ferry::cli
