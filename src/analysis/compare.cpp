#include "analysis/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>

#include "core/strings.h"
#include "report/tables/compare.h"

namespace ferry {
namespace {

/// A metric, a status or a finding that both results have.
struct ComparedItem {
    std::string key;
    std::string name;  ///< `key` for display
    MetricChange result;
    std::string old_text;
    std::string new_text;
    std::optional<std::pair<double, double>> values{};  ///< old and new, of a metric

    /// A change of status ranks above any change of a metric.
    [[nodiscard]] double get_ratio() const { return values ? values->second / values->first : 1e9; }
};

/// In results, `Change::suspect` is "same" with the flag `suspect`.
std::string_view get_change_name(Change change) {
    if (change == Change::better) return "better";
    return change == Change::worse ? "worse" : "same";
}

std::string format_metric(const Metric& metric) {
    if (metric.unit == Unit::bytes_per_s) return to_string(Bandwidth{metric.value});
    if (metric.is_higher_better()) return fmt::format("{:.2f}x", metric.value);
    return to_string(Seconds{metric.get_base_unit_value()});
}

struct ComparisonOutput {
    Table changes = make_table(tables::changes);
    Table unmatched = make_table(tables::unmatched);
    Table setup = make_table(tables::setup);
    std::vector<Finding> findings;
    std::map<std::string_view, std::size_t> change_counts;
    std::size_t missing_count = 0;
    std::size_t excluded_count = 0;
};

/// Appends the comparison of one candidate to `output`.
class Comparison {
public:
    Comparison(std::span<const SavedReport> runs, const SavedReport& candidate,
               const ComparisonPolicy& policy, ComparisonOutput& output)
        : first_run_(runs.front().report),
          candidate_(candidate),
          policy_(policy),
          output_(output),
          baseline_(runs, candidate.report.devices),
          baseline_name_(describe_baseline(runs)),
          names_(make_display_names(candidate.report.devices)) {
        names_.merge(make_display_names(first_run_.devices));
    }

    void add_to_output() {
        compare_series();
        downgrade_isolated_host_loss();
        if (candidate_.report.command == "doctor") compare_findings();
        add_change_rows();
        report_changes(Change::worse, "regression", "failed the comparison with " + baseline_name_,
                       "review the configuration differences, and run ferry doctor");
        report_changes(
            Change::suspect, "possible-regression",
            "fell below " + baseline_name_ + ", by less than other load can cause",
            "measure again while the machine is idle; option 'threshold' sets one margin for all paths");
        report_missing_series();
        add_configuration_changes(first_run_, baseline_.get_common_devices(), candidate_, output_.setup);
    }

private:
    Finding& add_finding(std::string id, Severity severity, std::string evidence, std::string hint = {}) {
        return output_.findings.emplace_back(std::move(id), severity, candidate_.name, std::move(evidence),
                                             std::move(hint));
    }

    Record& add_unmatched_row(const MetricSeries& series, std::string_view change,
                              const std::optional<std::string>& cause = {}) {
        Record& row = output_.unmatched.rows.emplace_back().set(keys::file, candidate_.name);
        row.set(keys::item, series.get_name()).set(keys::item_name, series.get_name(names_));
        return row.set(keys::change, change).set(keys::cause, cause);
    }

    void compare_series() {
        std::vector<std::string> uncompared_names;
        for (const MetricSeries& series : list_measured_series(candidate_.report)) {
            const MetricSeries* reference = baseline_.find_series(series);
            if (reference != nullptr) matched_.insert(reference);
            if (series.status != Status::ok || (reference != nullptr && reference->status != Status::ok)) {
                compare_statuses(reference, series);
            } else if (reference == nullptr) {
                add_unmatched_row(series, "added").set(keys::listed, true);
                if (series.path_kind && series.path_kind != PathKind::h2d_all_dma)
                    uncompared_names.push_back(series.get_name(names_));
            } else if (baseline_.is_comparable(*reference, series)) {
                compare_metrics(*reference, series);
            } else if (!have_similar_working_sets(*reference, series)) {
                add_unmatched_row(series, "added", "the working set differs").set(keys::listed, true);
                uncompared_names.push_back(series.get_name(names_));
            }
        }
        if (uncompared_names.empty()) return;
        add_finding("not-compared", matched_.empty() ? Severity::fail : Severity::warn,
                    fmt::format("{} has no comparable value for {}, such as {}", baseline_name_,
                                format_count(uncompared_names.size(), "row"), uncompared_names.front()),
                    "save a baseline with the same devices and as much free memory");
    }

    void compare_statuses(const MetricSeries* reference, const MetricSeries& series) {
        const std::string status(to_string(series.status));
        Change change = series.status == Status::ok ? Change::better : Change::same;
        if (reference == nullptr || reference->status == Status::ok) change = Change::worse;
        const std::string old_status(reference == nullptr ? "not measured" : to_string(reference->status));
        items_.push_back({series.get_name(), series.get_name(names_), {change}, old_status, status});
        if (change == Change::same && reported_statuses_.insert(series.status).second)
            add_finding(status, Severity::fail,
                        fmt::format("{} has the status {}, and also failed in {}", items_.back().name, status,
                                    baseline_name_));
    }

    void compare_metrics(const MetricSeries& reference, const MetricSeries& series) {
        for (const Metric& metric : series.metrics) {
            const auto previous = std::ranges::find(reference.metrics, metric.key, &Metric::key);
            if (previous == reference.metrics.end()) continue;
            const MetricChange result = classify_change(*previous, metric, series.bottleneck, policy_.rule);
            if (result.change == Change::worse && series.bottleneck == Bottleneck::host && series.path_kind)
                slow_host_items_[*series.path_kind].push_back(items_.size());
            const std::string suffix = metric.get_name_suffix();
            items_.push_back({series.get_name() + suffix, series.get_name(names_) + suffix, result,
                              format_metric(*previous), format_metric(metric),
                              std::pair(previous->value, metric.value)});
        }
    }

    /// A hypervisor moves vCPUs between chiplets, which halves one kind of host path for minutes and leaves
    /// the others within their margin. A memory fault slows several kinds.
    void downgrade_isolated_host_loss() {
        constexpr double min_ratio = 0.4;
        const bool is_virtual = candidate_.report.machine.get(machine_keys::virtual_machine);
        if (slow_host_items_.size() != 1 || policy_.rule.threshold || !is_virtual) return;
        for (const std::size_t index : slow_host_items_.begin()->second) {
            if (items_[index].get_ratio() >= min_ratio) items_[index].result.change = Change::suspect;
        }
    }

    /// A result of `doctor` has few metrics, so the severities of its findings are compared too.
    void compare_findings() {
        std::map<std::string, std::pair<Severity, Severity>> severities;
        for (const Finding& finding : first_run_.findings)
            severities[finding.device + ", " + finding.id].first = finding.severity;
        for (const Finding& finding : candidate_.report.findings)
            severities[finding.device + ", " + finding.id].second = finding.severity;
        const auto format_severity = [](Severity severity) {
            return std::string(severity == Severity::info ? "no fault" : to_string(severity));
        };
        for (const auto& [key, severity] : severities) {
            if (severity.first == severity.second) continue;
            const Change change = severity.second > severity.first ? Change::worse : Change::better;
            items_.push_back(
                {key, key, {change}, format_severity(severity.first), format_severity(severity.second)});
        }
    }

    void add_change_rows() {
        for (const ComparedItem& item : items_) {
            const auto [change, noise] = item.result;
            ++output_.change_counts[get_change_name(change)];
            Record& row = output_.changes.rows.emplace_back().set(keys::file, candidate_.name);
            row.set(keys::item, item.key).set(keys::item_name, item.name);
            if (item.values)
                row.set(keys::old_value, item.values->first)
                    .set(keys::new_value, item.values->second)
                    .set(keys::ratio, item.get_ratio());
            row.set(keys::change, get_change_name(change));
            if (item.values) row.set(keys::noise, noise);
            row.set(keys::old_text, item.old_text).set(keys::new_text, item.new_text);
            if (item.values) row.set(keys::suspect, change == Change::suspect);
        }
    }

    /// Adds one finding for all items with `change`, which names the one that changed most.
    void report_changes(Change change, const char* id, const std::string& predicate, const char* hint) {
        auto items =
            items_ | std::views::filter([&](const auto& item) { return item.result.change == change; });
        if (items.empty()) return;
        const ComparedItem& worst = *std::ranges::max_element(
            items, {}, [](const ComparedItem& item) { return std::abs(std::log(item.get_ratio())); });
        const auto count = static_cast<std::size_t>(std::ranges::distance(items));
        add_finding(id, change == Change::worse ? Severity::fail : Severity::warn,
                    fmt::format("{} {}; worst: {}, from {} to {}", format_count(count, "result"), predicate,
                                worst.name, worst.old_text, worst.new_text),
                    hint);
    }

    /// The rows of a missing device get one finding, for the device.
    void report_missing_series() {
        std::set<std::string> excluded_labels = baseline_.find_excluded_labels(policy_.exclusion);
        excluded_labels.insert(policy_.unmeasured_labels.begin(), policy_.unmeasured_labels.end());
        const std::vector<AbsentDevice>& absent_devices = baseline_.get_absent_devices();
        std::set<const AbsentDevice*> missing_devices;
        std::vector<std::string> missing_names;
        for (const auto& [key, series] : baseline_.get_series()) {
            if (matched_.contains(&series)) continue;
            const auto is_used = std::bind_front(uses_device, std::cref(series));
            const auto device = std::ranges::find_if(absent_devices, is_used, &AbsentDevice::label);
            if (std::ranges::any_of(excluded_labels, is_used)) {
                ++output_.excluded_count;
            } else if (device != absent_devices.end()) {
                const std::string name = get_display_name(names_, device->record->get(device_keys::label));
                add_unmatched_row(series, "missing", name + " is missing");
                missing_devices.insert(&*device);
                ++output_.missing_count;
            } else if (series.path_kind != PathKind::h2d_all_dma) {
                // That path needs two GPUs, and the absence of the others is reported or excluded separately.
                add_unmatched_row(series, "missing").set(keys::listed, true);
                missing_names.push_back(series.get_name(names_));
                ++output_.missing_count;
            }
        }
        for (const AbsentDevice* device : missing_devices) report_missing_device(*device->record);
        if (missing_names.empty()) return;
        // These commands enumerate the hardware, so a missing row means missing hardware.
        const std::string& command = candidate_.report.command;
        const bool is_inventory = command == "check" || command == "doctor" || command == "topo";
        add_finding(
            "missing", is_inventory ? Severity::fail : Severity::warn,
            fmt::format("{} of {} not measured, such as {}", format_count(missing_names.size(), "row"),
                        baseline_name_, missing_names.front()),
            "a device may be missing, or the options differ");
    }

    void report_missing_device(const Record& device) {
        const std::string_view label = device.get(device_keys::label);
        const std::string_view address = device.get(device_keys::pci_address);
        Finding& finding = add_finding(
            "missing", Severity::fail,
            fmt::format("{} is missing; {} has it{}{}", get_display_name(names_, label), baseline_name_,
                        address.empty() ? "" : " at ", address),
            address.empty() ? "check the cpuset of this process, and the NUMA settings in the BIOS"
                            : "look for it with lspci and dmesg");
        finding.device = address.empty() ? label : address;
        finding.evidence_names_device = true;
    }

    const Report& first_run_;
    const SavedReport& candidate_;
    const ComparisonPolicy& policy_;
    ComparisonOutput& output_;
    Baseline baseline_;
    std::string baseline_name_;
    DisplayNames names_;
    std::vector<ComparedItem> items_;
    std::set<const MetricSeries*> matched_;
    std::map<PathKind, std::vector<std::size_t>> slow_host_items_;  // indices in `items_`
    std::set<Status> reported_statuses_;
};

void add_comparison_views(ComparisonOutput& output, bool has_several_candidates) {
    const auto add_view = [&](Table& table, const char* title, Record filter,
                              std::vector<std::string> columns) {
        if (has_several_candidates) columns.insert(columns.begin(), keys::file);
        table.views.push_back({title, std::move(filter), std::move(columns)});
    };
    const std::vector<std::string> columns{keys::item_name, keys::old_text, keys::new_text, keys::ratio,
                                           keys::noise};
    add_view(output.changes, "Worse", Record().set(keys::change, "worse"), columns);
    add_view(output.changes, "Possibly worse", Record().set(keys::suspect, true), columns);
    add_view(output.changes, "Better", Record().set(keys::change, "better"), columns);
    add_view(output.unmatched, "Unmatched results", Record().set(keys::listed, true),
             {keys::item_name, keys::change, keys::cause});
    add_view(output.setup, "Configuration differences", {},
             {keys::item_name, keys::old_setting, keys::new_setting});
}

}  // namespace

std::string describe_baseline(std::span<const SavedReport> runs) {
    return runs.front().name + (runs.size() > 1 ? " and " + format_count(runs.size() - 1, "more run") : "");
}

Report compare_results(std::span<const SavedReport> baseline, std::span<const SavedReport> candidates,
                       const ComparisonPolicy& policy) {
    ComparisonOutput output;
    for (const SavedReport& candidate : candidates)
        Comparison(baseline, candidate, policy, output).add_to_output();
    add_comparison_views(output, candidates.size() > 1);
    Report report{.command = "compare",
                  .machine = candidates.back().report.machine,
                  .devices = candidates.back().report.devices,
                  .findings = std::move(output.findings)};
    const std::optional<double> threshold = policy.rule.threshold;
    report.settings.set(setting_keys::baseline, describe_baseline(baseline))
        .set(setting_keys::threshold, threshold);
    report.summary = fmt::format(
        "{} worse, {} better and {} the same, within noise or {}; {} missing, {} added{}",
        output.change_counts["worse"], output.change_counts["better"], output.change_counts["same"],
        threshold ? fmt::format("{:g}%", 100 * *threshold) : "their margins", output.missing_count,
        output.unmatched.rows.size() - output.missing_count,
        output.excluded_count > 0 ? fmt::format(", {} excluded", output.excluded_count) : "");
    report.tables = {std::move(output.changes), std::move(output.unmatched), std::move(output.setup)};
    return report;
}

}  // namespace ferry
