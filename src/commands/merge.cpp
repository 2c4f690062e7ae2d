#include "commands/merge.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <thread>

#include "analysis/fleet/fleet_report.h"
#include "analysis/fleet/host_lists.h"
#include "core/strings.h"
#include "ferry/session.h"
#include "platform/files.h"
#include "report/render.h"

namespace ferry {
namespace {

void validate_merge_options(const MergeOptions& options) {
    if (const double threshold = options.threshold.value_or(0);
        std::isnan(threshold) || threshold < 0 || threshold >= 1)
        throw Error(
            ErrorCode::bad_input,
            fmt::format("option 'threshold' is {}, expected a fraction from 0 to below 1", threshold));
    if (options.max_age && !(options.max_age->count() > 0))
        throw Error(ErrorCode::bad_input, fmt::format("option 'max_age' is {} s, expected a positive time",
                                                      options.max_age->count()));
}

/// Replaces each run of digits with '#', so that node7 and node12 have the same pattern.
std::string make_name_pattern(std::string_view name) {
    std::string pattern;
    for (const char character : name) {
        if (character < '0' || character > '9')
            pattern += character;
        else if (!pattern.ends_with('#'))
            pattern += '#';
    }
    return pattern;
}

class ResultLoader {
public:
    void load_file(const std::string& file) {
        std::string text;
        Report report;
        try {
            text = read_input_file(file, max_result_size);
            report = read_report_metrics(text);
        } catch (const Error& error) {
            const bool is_foreign = is_foreign_json(text);
            const std::scoped_lock lock(mutex_);
            unreadable_files_[file] = {error.at(escape_control_characters(file)).what(), is_foreign};
            return;
        }
        if (report.command == "fleet") return;
        try {
            fleet_.add_result(file, report);
        } catch (const Error& error) {
            const std::scoped_lock lock(mutex_);
            incompatibility_ = error;
        }
        const std::string host(report.machine.get(machine_keys::host));
        const std::scoped_lock lock(mutex_);
        host_names_.insert(host);
        if (Path(file).stem() == host) file_name_patterns_.insert(make_name_pattern(host));
    }

    std::optional<Report> make_report(const MergeOptions& options) {
        // A few results of different commands are no error: they are shown one by one.
        if (host_names_.size() < 2 || host_names_.size() + unreadable_files_.size() < fleet::min_group_size)
            return std::nullopt;
        if (incompatibility_) throw Error(*incompatibility_);
        std::vector<std::string> foreign_files;
        std::vector<std::string> corrupt_files;
        for (const auto& [file, unreadable] : unreadable_files_) {
            if (const std::string name = Path(file).stem().string(); is_name_of_absent_host(name))
                fleet_.add_failure(name, {Status::error, unreadable.error});
            else
                (unreadable.is_foreign ? foreign_files : corrupt_files).push_back(file);
        }
        fleet_.consolidate();
        Report report = fleet::make_fleet_report(fleet_, options);
        if (!corrupt_files.empty()) {
            const std::string description = format_count(corrupt_files.size(), "unreadable file");
            report.findings.push_back({"unreadable-result", Severity::fail, "fleet",
                                       fmt::format("{} of no known host: {}; {}", description,
                                                   fleet::abbreviate_names(corrupt_files),
                                                   unreadable_files_.at(corrupt_files.front()).error),
                                       "repeat the measurement, or remove the file"});
            report.summary += "; " + description;
        }
        if (!foreign_files.empty()) {
            report.findings.push_back({"ignored-file", Severity::warn, "fleet",
                                       "not a ferry result: " + fleet::abbreviate_names(foreign_files)});
        }
        return report;
    }

private:
    struct UnreadableFile {
        std::string error;
        bool is_foreign = false;
    };

    /// A file name identifies a host only if other files are named after their hosts, and differ from it in
    /// digits alone.
    [[nodiscard]] bool is_name_of_absent_host(const std::string& name) const {
        return !host_names_.contains(name) && file_name_patterns_.contains(make_name_pattern(name));
    }

    fleet::HostResults fleet_;
    std::mutex mutex_;
    std::set<std::string> host_names_;
    std::set<std::string> file_name_patterns_;
    std::map<std::string, UnreadableFile> unreadable_files_;
    std::optional<Error> incompatibility_;
};

}  // namespace

Report merge_reports(std::span<const Report> reports, const MergeOptions& options) {
    validate_merge_options(options);
    if (reports.empty())
        throw Error(ErrorCode::bad_input, "reports is empty, expected at least 1 report to merge");
    fleet::HostResults hosts;
    for (std::size_t i = 0; i < reports.size(); ++i)
        hosts.add_result(fmt::format("reports[{}]", i), reports[i]);
    hosts.consolidate();
    return fleet::make_fleet_report(hosts, options);
}

std::optional<Report> merge_result_files(std::span<const std::string> files, const MergeOptions& options) {
    validate_merge_options(options);
    if (files.size() < fleet::min_group_size) return std::nullopt;
    constexpr unsigned max_thread_count = 16;
    ResultLoader loader;
    std::atomic<std::size_t> next_index = 0;
    std::vector<std::future<void>> readers(
        std::clamp(std::thread::hardware_concurrency(), 1U, max_thread_count));
    for (auto& reader : readers) {
        reader = std::async(std::launch::async, [&] {
            for (std::size_t i = next_index++; i < files.size(); i = next_index++) loader.load_file(files[i]);
        });
    }
    for (auto& reader : readers) reader.get();
    return loader.make_report(options);
}

}  // namespace ferry
