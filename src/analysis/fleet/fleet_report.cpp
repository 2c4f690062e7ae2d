#include "analysis/fleet/fleet_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/fleet/host_lists.h"
#include "core/strings.h"
#include "core/version.h"
#include "report/tables/fleet.h"

namespace ferry::fleet {
namespace {

/// A rate and a time have different keys, because a column has one unit.
void set_value(Record& row, const MetricInfo& metric, const RateKey& rate_key, const TimeKey& time_key,
               double value) {
    if (metric.is_time)
        row.set(time_key, Seconds{value});
    else
        row.set(rate_key, Bandwidth{value});
}

/// If `is_pooled`, there is one row per path instead of one per metric.
Table make_distribution_table(const TableSchema& schema, const FleetAnalysis& analysis, bool is_pooled) {
    Table table = make_table(schema);
    for (const HardwareGroup& group : analysis.groups) {
        const bool is_aliased = std::ranges::any_of(group.results, &HostResult::is_aliased);
        for (const auto& [metric, statistics] : is_pooled ? group.by_path : group.by_metric) {
            Record& row = table.rows.emplace_back();
            row.set(keys::hardware, group.hardware)
                .set(keys::metric, is_pooled ? metric->path : metric->name)
                .set(keys::count, statistics.count);
            set_value(row, *metric, keys::min_bytes_per_s, keys::min_s, statistics.min);
            set_value(row, *metric, keys::median_bytes_per_s, keys::median_s, statistics.median);
            set_value(row, *metric, keys::max_bytes_per_s, keys::max_s, statistics.max);
            row.set(keys::relative_mad, statistics.relative_mad).set(keys::aliased, is_aliased);
        }
    }
    return table;
}

Table make_overview_table(const FleetAnalysis& analysis) {
    Table table = make_distribution_table(tables::overview, analysis, true);
    std::vector<std::string> view_keys = to_vector(table.columns, &Column::key);
    std::erase(view_keys, keys::hardware.name);
    std::erase(view_keys, keys::aliased.name);
    for (const HardwareGroup& group : analysis.groups) {
        table.views.push_back(
            {fmt::format("{} with {}", format_count(group.results.size(), "result"), group.hardware),
             Record().set(keys::hardware, group.hardware), view_keys});
    }
    return table;
}

Table make_hosts_table(const FleetAnalysis& analysis) {
    Table table = make_table(tables::hosts, {{.title = "Bad hosts",
                                              .filter = Record().set(keys::bad, true),
                                              .keys = {keys::host, keys::failure_kind, keys::evidence}}});
    for (const ResultVerdict& verdict : analysis.verdicts) {
        const HostResult& result = *verdict.result;
        Record& row = table.rows.emplace_back();
        row.set(keys::host, result.name)
            .set(keys::status, result.status)
            .set(keys::bad, is_bad(verdict.cause))
            .set(keys::good, verdict.cause == Cause::none);
        if (verdict.cause != Cause::none) row.set(keys::failure_kind, get_cause_id(verdict.cause));
        set_case_status(row, result);
        // The evidence for a failed status is its reason, which the row already has.
        if (verdict.cause != Cause::none && !is_failure(result.status))
            row.set(keys::evidence, verdict.evidence);
        // A ratio near 1 next to a missing device would suggest a healthy host.
        const MetricComparison& worst = verdict.analysis.worst;
        if (worst.metric != nullptr && verdict.cause != Cause::missing_device)
            row.set(keys::worst_ratio, worst.get_ratio()).set(keys::worst_metric, worst.metric->name);
        row.set(keys::hardware, describe_hardware(*result.devices)).set(keys::aliased, result.is_aliased);
        if (!verdict.analysis.config_differences.empty())
            row.set(keys::config_differences, verdict.analysis.config_differences);
        if (result.measurement_count > 1) row.set(keys::measurement_count, result.measurement_count);
    }
    return table;
}

Table make_outliers_table(const FleetAnalysis& analysis) {
    Table table = make_table(tables::outliers);
    for (const ResultVerdict& verdict : analysis.verdicts) {
        for (const MetricComparison& outlier : verdict.analysis.outliers) {
            Record& row = table.rows.emplace_back();
            row.set(keys::host, verdict.result->name)
                .set(keys::metric, outlier.metric->name)
                .set(keys::ratio, outlier.get_ratio());
            set_value(row, *outlier.metric, keys::host_bytes_per_s, keys::host_s, outlier.value);
            set_value(row, *outlier.metric, keys::median_bytes_per_s, keys::median_s, outlier.median);
        }
    }
    return table;
}

Table make_host_findings_table(const FleetAnalysis& analysis) {
    Table table = make_table(tables::host_findings);
    for (const ResultVerdict& verdict : analysis.verdicts) {
        const auto add_row = [&](const Finding& finding) {
            table.rows.emplace_back()
                .set(keys::host, verdict.result->name)
                .set(keys::id, finding.id)
                .set(keys::severity, finding.severity)
                .set(keys::device, finding.device)
                .set(keys::evidence, finding.evidence)
                .set(keys::hint, finding.remedy);
        };
        if (verdict.cause != Cause::none) add_row(make_verdict_finding(verdict));
        std::ranges::for_each(verdict.result->findings, add_row);
    }
    return table;
}

}  // namespace

Report make_fleet_report(const HostResults& fleet, const MergeOptions& options) {
    const FleetAnalysis analysis = analyze_fleet(fleet, options);
    Report report{.command = "fleet"};
    const std::size_t host_count = split_by_key(fleet.results, &HostResult::name).size();
    report.machine.set(machine_keys::host, format_count(host_count, "host"))
        .set(machine_keys::simulated, !fleet.simulation.empty())
        .set(machine_keys::ferry_version, version)
        .set(machine_keys::time, std::ranges::max_element(fleet.results, {}, &HostResult::time)->time);
    if (!fleet.simulation.empty()) report.machine.set(machine_keys::simulation, fleet.simulation);
    report.settings.set(TextKey{"measured"}, fleet.command)
        .set(setting_keys::threshold, options.threshold)
        .set(FlagKey{"mixed"}, options.is_mixed)
        .set(TimeKey{"max_age_s"}, options.max_age.value_or(default_max_age));
    if (!fleet.fault.empty()) report.settings.set(setting_keys::fault, fleet.fault);
    report.tables.push_back(make_hosts_table(analysis));
    report.tables.push_back(make_overview_table(analysis));
    report.tables.push_back(make_distribution_table(tables::spread, analysis, false));
    report.tables.push_back(make_outliers_table(analysis));
    report.tables.push_back(make_host_findings_table(analysis));
    summarize_fleet(fleet, analysis, report);
    return report;
}

}  // namespace ferry::fleet
