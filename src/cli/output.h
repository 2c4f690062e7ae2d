#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/command_files.h"
#include "core/enum_names.h"
#include "report/render.h"

namespace ferry::cli {

enum class Format : std::uint8_t { text, csv, json, html, prometheus, line };
inline constexpr auto format_names = make_enum_names<Format>({{Format::text, "text"},
                                                              {Format::csv, "csv"},
                                                              {Format::json, "json"},
                                                              {Format::html, "html"},
                                                              {Format::prometheus, "prometheus"},
                                                              {Format::line, "line"}});

struct OutputOptions {
    std::optional<Format> format{};
    std::vector<std::string> files{};
    std::string table{};
    MetricLabels metric_labels{};  ///< the selected devices and plan, so that runs have distinct series
};

struct Destination {
    std::string file;  ///< empty for standard output
    Format format;

    /// Whether a monitor or a scheduler reads the destination, so that a failure must replace its content.
    [[nodiscard]] bool holds_verdict() const {
        return format == Format::prometheus || format == Format::line;
    }
};

/// Returns a destination for each of `options.files`, and one for standard output unless that is among them.
/// A file whose format is unknown is omitted; Output rejects it.
std::vector<Destination> list_destinations(const OutputOptions& options);

std::string render_reports(std::span<const Report> reports, const Destination& destination,
                           const OutputOptions& options);

/// Returns the notice that `file` was not replaced, and that the output is in `actual_file`.
std::string format_unchanged_notice(const std::string& file, const std::string& actual_file);

/// The first error in writing a file during a run. It becomes a finding, and does not end the run.
class DeferredWriteError {
public:
    void try_write(const std::function<void()>& write);
    [[nodiscard]] bool is_set() const { return !message_.empty(); }
    void add_finding(Report& report) const;

private:
    std::string message_;
};

/// Writes reports to the destinations of a command line.
class Output {
public:
    /// Throws Error for a destination that would fail after the measurement, or that conflicts with `files`.
    Output(OutputOptions options, const CommandFiles& files);

    /// Saves every file, then prints, and returns the exit status. An existing file is replaced only if
    /// `is_complete`. If a destination fails, the others are still written, and `program` prints the error.
    [[nodiscard]] int write_reports(std::string_view program, std::span<const Report> reports,
                                    bool is_complete) const;
    [[nodiscard]] bool supports_multiple_reports() const;

private:
    OutputOptions options_;
    std::vector<Destination> destinations_;
};

}  // namespace ferry::cli
