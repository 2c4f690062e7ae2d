#include "cli/output.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "cli/environment.h"
#include "cli/errors.h"
#include "cli/signals.h"
#include "core/finding_ids.h"
#include "core/record_keys.h"
#include "platform/file_identity.h"
#include "platform/files.h"
#include "platform/standard_streams.h"

namespace ferry::cli {
namespace {

std::string get_extension(const std::string& file) { return to_lowercase(Path(file).extension().string()); }

std::optional<Format> find_file_format(const std::string& file, std::optional<Format> requested_format) {
    const std::string extension = get_extension(file);
    if (extension == ".csv") return Format::csv;
    if (extension == ".json") return Format::json;
    if (extension == ".html" || extension == ".htm") return Format::html;
    if (extension == ".prom") return Format::prometheus;
    if (extension.empty() || extension == ".txt" || extension == ".log")
        return requested_format.value_or(Format::text);
    return requested_format;
}

Path choose_path(const Destination& destination, const Report& report, bool is_complete) {
    if (!destination.holds_verdict())
        return is_complete ? Path(destination.file) : find_unused_path(destination.file, "incomplete");
    // A monitor must see every failure, so only a dry or interrupted run is written to another file.
    const bool is_inconclusive =
        report.settings.get(setting_keys::dry_run) || (report.interrupted && !report.broke_down());
    const bool is_replaced =
        !get_file_id(destination.file).is_stream && !find_named_descriptor(destination.file);
    // node-exporter would read a second file that ends in .prom.
    return destination.file + (is_inconclusive && is_replaced ? ".incomplete" : "");
}

/// Whether `destination` does not show the findings where standard error goes.
bool needs_alerts(const Destination& destination) {
    const Format format = destination.format;
    if (!destination.file.empty() || format == Format::csv || format == Format::prometheus) return true;
    if (format == Format::text && isatty(STDOUT_FILENO) != 0) return false;
    return get_descriptor_id(STDOUT_FILENO) != get_descriptor_id(STDERR_FILENO);
}

/// Whether `report` has a failure other than rows that could not run.
bool has_hard_failure(const Report& report) {
    return report.broke_down() || std::ranges::any_of(report.findings, [](const Finding& finding) {
               return finding.severity == Severity::fail && finding.id != finding_id::not_measured;
           });
}

int get_worst_exit_status(std::span<const Report> reports) {
    if (std::ranges::any_of(reports, has_hard_failure)) return exit_failed;
    // A saved result of an interrupted run must not make this process exit as interrupted.
    if (get_stop_token().stop_requested() && std::ranges::any_of(reports, &Report::interrupted))
        return exit_interrupted;
    return std::ranges::contains(reports, Verdict::fail, &Report::verdict) ? exit_unavailable : exit_success;
}

}  // namespace

std::string render_reports(std::span<const Report> reports, const Destination& destination,
                           const OutputOptions& options) {
    const Report& first = reports.front();
    switch (destination.format) {
        case Format::csv: return render_csv(first, options.table);
        case Format::json: return render_json(first);
        case Format::html: return render_html(reports);
        case Format::line: return render_line(*std::ranges::max_element(reports, {}, &Report::verdict));
        case Format::prometheus: {
            MetricLabels labels = options.metric_labels;
            // node-exporter merges the files of a directory, so the file name keeps their series distinct.
            const std::string name = Path(destination.file).filename();
            if (name.contains(".prom")) labels["output"] = name.substr(0, name.rfind(".prom"));
            return render_prometheus(first, labels);
        }
        case Format::text: break;
    }
    const bool has_color = destination.file.empty() && isatty(STDOUT_FILENO) != 0 &&
                           !get_environment_variable("NO_COLOR") &&
                           get_environment_variable("TERM") != "dumb";
    std::string text;
    for (const Report& report : reports) text += (text.empty() ? "" : "\n") + render_text(report, has_color);
    return text;
}

std::string format_unchanged_notice(const std::string& file, const std::string& actual_file) {
    return escape_control_characters(file + " is unchanged; this output is in " + actual_file) + '\n';
}

void DeferredWriteError::try_write(const std::function<void()>& write) {
    try {
        write();
    } catch (const Error& error) {
        if (!is_set()) message_ = error.message();
    }
}

void DeferredWriteError::add_finding(Report& report) const {
    if (is_set()) report.findings.push_back({"file-incomplete", Severity::fail, "host", message_});
}

std::vector<Destination> list_destinations(const OutputOptions& options) {
    const auto requested_format = options.format || options.table.empty() ? options.format : Format::csv;
    std::vector<Destination> destinations;
    for (const std::string& file : options.files) {
        if (const auto format = find_file_format(file, requested_format))
            destinations.push_back({file == "-" || is_standard_output(file) ? "" : file, *format});
    }
    if (!std::ranges::contains(destinations, "", &Destination::file)) {
        const Format format = requested_format.value_or(Format::text);
        destinations.push_back(
            {"", std::ranges::contains(destinations, format, &Destination::format) ? Format::text : format});
    }
    // Files come first, because printing can block or fail.
    std::ranges::stable_partition(destinations,
                                  [](const Destination& destination) { return !destination.file.empty(); });
    return destinations;
}

Output::Output(OutputOptions options, const CommandFiles& files) : options_(std::move(options)) {
    reject_file_conflicts(options_.files, files);
    for (const std::string& file : options_.files) {
        reject_if(!find_file_format(file, options_.format),
                  "-o: no format has the extension " + quote(get_extension(file)),
                  "use .txt, .csv, .json, .html or .prom, or give --format");
    }
    destinations_ = list_destinations(options_);
    for (const Destination& destination : destinations_) {
        if (!destination.file.empty()) check_writable(destination.file);
    }
    if (!options_.table.empty() && !std::ranges::contains(destinations_, Format::csv, &Destination::format))
        throw Error(ErrorCode::bad_input, "--table applies to CSV only", "use --format csv or -o FILE.csv");
}

bool Output::supports_multiple_reports() const {
    return std::ranges::all_of(destinations_, [](const Destination& destination) {
        return std::ranges::contains(std::array{Format::text, Format::html, Format::line},
                                     destination.format);
    });
}

int Output::write_reports(std::string_view program, std::span<const Report> reports, bool is_complete) const {
    std::vector<Error> errors;
    std::string diagnostics;
    if (std::ranges::all_of(destinations_, needs_alerts)) {
        for (const Report& report : reports) diagnostics += render_alerts(report);
    }
    for (const Destination& destination : destinations_) {
        try {
            const std::string content = render_reports(reports, destination, options_);
            if (destination.file.empty()) {
                print_diagnostic(std::exchange(diagnostics, {}));
                print(content);
                continue;
            }
            const Path path = choose_path(destination, reports.front(), is_complete);
            write_file_atomically(path, content, get_stop_token());
            if (path != destination.file) diagnostics += format_unchanged_notice(destination.file, path);
        } catch (const Error& error) {
            errors.push_back(error);
        }
    }
    print_diagnostic(diagnostics);
    if (errors.empty()) return get_worst_exit_status(reports);
    const std::string causes = fmt::format("{}", fmt::join(to_vector(errors, &Error::what), "; "));
    return print_error(program, {errors.front().code(), causes, errors.front().remedy()});
}

}  // namespace ferry::cli
