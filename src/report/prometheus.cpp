#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>
#include <ranges>

#include "core/strings.h"
#include "report/metrics.h"
#include "report/render.h"
#include "report/tables/fleet.h"

namespace ferry {
namespace {

using LabelList = std::vector<std::pair<std::string, std::string>>;

/// Without control characters, JSON and Prometheus escape alike. Invalid UTF-8 is replaced.
std::string format_label(std::string_view key, std::string_view value) {
    const nlohmann::json text = escape_control_characters(value);
    return fmt::format(",{}={}", key, text.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

class Exposition {
public:
    Exposition(const Report& report, const MetricLabels& extra_labels)
        : labels_(format_label("command", report.command).substr(1)) {
        labels_ += format_label("simulated", to_string(Value(report.machine.get(machine_keys::simulated))));
        const auto is_aliased = [](const Record& device) { return device.get(device_keys::aliased); };
        if (std::ranges::any_of(report.devices, is_aliased)) labels_ += format_label("aliased", "true");
        if (const auto fault = report.settings.get(setting_keys::fault); !fault.empty())
            labels_ += format_label("fault", fault);
        if (report.settings.get(setting_keys::verify) == "off") labels_ += format_label("verify", "off");
        for (const auto& [key, value] : extra_labels) labels_ += format_label(key, value);
    }

    void add_sample(const std::string& name, std::string_view help, const LabelList& labels, double value) {
        std::string& family = families_[name];
        if (family.empty())
            family = fmt::format("# HELP ferry_{0} {1}\n# TYPE ferry_{0} gauge\n", name, help);
        family += fmt::format("ferry_{}{{{}", name, labels_);
        for (const auto& [key, text] : labels) family += format_label(key, text);
        family += fmt::format("}} {}\n", value);
    }

    [[nodiscard]] std::string format_text() const {
        return fmt::format("{}", fmt::join(families_ | std::views::values, ""));
    }

private:
    std::string labels_;  // common to all samples
    std::map<std::string, std::string> families_;
};

/// Prometheus names end in an unabbreviated base unit.
std::string get_gauge_name(const Metric& metric) {
    const std::string stem(metric.key.substr(0, metric.key.rfind('_')));
    if (metric.unit == Unit::bytes_per_s) return stem + "_second";
    return metric.is_higher_better() ? std::string(metric.key) : stem + "_seconds";
}

void add_timestamp(Exposition& exposition, const Report& report) {
    const std::string text(report.machine.get(machine_keys::time));
    std::tm time{};
    if (strptime(text.c_str(), "%Y-%m-%dT%H:%M:%SZ", &time) != nullptr)
        exposition.add_sample("timestamp_seconds", "The Unix time of the result.", {},
                              static_cast<double>(timegm(&time)));
}

void add_bad_hosts(Exposition& exposition, const Table& hosts) {
    // A host may have several results.
    std::map<std::string, bool> is_bad_by_host;
    for (const Record& row : hosts.rows)
        is_bad_by_host[std::string(row.get(keys::host))] |= row.get(keys::bad);
    for (const auto& [host, is_bad] : is_bad_by_host)
        exposition.add_sample("hosts_bad", "1 if the host is in the list of bad hosts, 0 otherwise.",
                              {{"host", host}}, is_bad ? 1 : 0);
}

}  // namespace

std::string render_prometheus(const Report& report) { return render_prometheus(report, {}); }

std::string render_prometheus(const Report& report, const MetricLabels& common_labels) {
    Exposition exposition(report, common_labels);
    add_timestamp(exposition, report);
    if (const Table* hosts = find_table(report, tables::hosts)) add_bad_hosts(exposition, *hosts);
    exposition.add_sample("verdict", "0 for ok, 1 for warn, 2 for fail.", {},
                          static_cast<double>(report.verdict()));
    for (const MetricSeries& series : list_series(report)) {
        if (series.status == Status::skipped) continue;
        exposition.add_sample(fmt::format("{}_ok", series.table),
                              "1 if the row's status is ok, 0 if it is corrupt, timeout or error.",
                              series.labels, series.status == Status::ok ? 1 : 0);
        for (const Metric& metric : series.metrics)
            exposition.add_sample(fmt::format("{}_{}", series.table, get_gauge_name(metric)),
                                  fmt::format("The column {} of the table {}.", metric.key, series.table),
                                  series.labels, metric.get_base_unit_value());
    }
    std::map<LabelList, int> finding_counts;
    for (const Finding& finding : report.findings) {
        const std::string severity(to_string(finding.severity));
        ++finding_counts[{{"id", finding.id}, {"severity", severity}, {"device", finding.device}}];
    }
    for (const auto& [labels, count] : finding_counts)
        exposition.add_sample("findings", "The number of findings with this id on this device.", labels,
                              count);
    return exposition.format_text();
}

}  // namespace ferry
