#include <fmt/format.h>

#include <algorithm>

#include "analysis/fleet/fleet_report.h"
#include "analysis/fleet/host_lists.h"
#include "core/strings.h"
#include "report/render.h"

namespace ferry::fleet {
namespace {

constexpr std::size_t max_described_host_count = 20;
constexpr std::size_t max_finding_count_per_host = 4;

struct HostOutcome {
    std::string name;
    std::span<const ResultVerdict> verdicts;
    const ResultVerdict* worst;
};

/// Returns the hosts from the worst to the best.
std::vector<HostOutcome> collect_host_outcomes(const FleetAnalysis& analysis) {
    const auto get_host = [](const auto& verdict) -> std::string_view { return verdict.result->name; };
    std::vector<HostOutcome> hosts;
    for (const auto verdicts : split_by_key(analysis.verdicts, get_host)) {
        const ResultVerdict& worst = *std::ranges::min_element(verdicts, {}, &ResultVerdict::cause);
        hosts.push_back({worst.result->name, verdicts, &worst});
    }
    const auto get_severity_key = [](const HostOutcome& host) {
        const ResultVerdict& worst = *host.worst;
        return std::pair(worst.cause,
                         worst.cause == Cause::outlier ? worst.analysis.outliers.front().get_ratio() : 0);
    };
    std::ranges::stable_sort(hosts, {}, get_severity_key);
    return hosts;
}

std::string get_hint(const ResultVerdict& verdict) {
    switch (verdict.cause) {
        case Cause::missing_device:
            return "check lspci and the kernel log; if hosts differ by design, set option 'is_mixed'";
        case Cause::unfinished: return "repeat the measurement to completion";
        case Cause::failed_pair:
            return "check the NICs of both hosts, and the cables and switches between them";
        case Cause::excluded:
            return "repeat when the GPUs are idle; for pairs, try --pair-memory host, a smaller --pair-size "
                   "or a longer --deadline";
        case Cause::stale: return "repeat the measurement, or raise option 'max_age'";
        default: break;
    }
    const std::string& differences = verdict.analysis.config_differences;
    return differences.empty() ? "run ferry check on that host for details" : differences;
}

Finding attribute_to_host(Finding finding, const std::string& host) {
    finding.evidence = fmt::format("{}: {}", host, describe_finding(finding));
    finding.device = host;
    finding.evidence_names_device = true;
    return finding;
}

void describe_bad_host(const HostOutcome& host, std::vector<Finding>& findings) {
    findings.push_back(make_verdict_finding(*host.worst));
    const Finding* quoted_finding =
        host.worst->cause == Cause::failed_check ? host.worst->result->find_failure_finding() : nullptr;
    if (quoted_finding != nullptr && !quoted_finding->remedy.empty())
        findings.back().remedy = quoted_finding->remedy;
    std::size_t count = 0;
    for (const ResultVerdict& verdict : host.verdicts) {
        for (const Finding& finding : verdict.result->findings) {
            if (&finding != quoted_finding && count++ < max_finding_count_per_host)
                findings.push_back(attribute_to_host(finding, host.name));
        }
    }
}

/// Adds one finding per cause for the hosts that are not described individually.
void add_findings_by_cause(std::span<const HostOutcome> hosts, std::vector<Finding>& findings) {
    for (const auto group : split_by_key(hosts, [](const HostOutcome& host) { return host.worst->cause; })) {
        const ResultVerdict& example = *group.front().worst;
        const std::string names = abbreviate_names(to_vector(group, &HostOutcome::name));
        if (is_bad(example.cause)) {
            findings.push_back({"more-hosts", Severity::fail, "fleet",
                                fmt::format("{} ({}): {}", format_count(group.size(), "more bad host"),
                                            get_cause_id(example.cause), names),
                                "the tables hosts and host_findings describe each of them"});
        } else if (example.cause != Cause::none) {
            Finding& finding = findings.emplace_back(make_verdict_finding(example));
            finding.evidence = fmt::format("{}; inconclusive: {}", describe_finding(finding), names);
        }
    }
}

/// Adds each distinct warning of hosts that are not bad once, with a count.
void add_host_warnings(std::span<const HostOutcome> hosts, std::vector<Finding>& findings) {
    std::map<std::string, Finding> examples;
    std::map<std::string, std::set<std::string_view>> hosts_by_id;
    for (const HostOutcome& host : hosts) {
        for (const ResultVerdict& verdict : host.verdicts) {
            for (const Finding& finding : verdict.result->findings) {
                examples.try_emplace(finding.id, attribute_to_host(finding, host.name));
                hosts_by_id[finding.id].insert(host.name);
            }
        }
    }
    for (auto& [id, finding] : examples) {
        const std::size_t other_count = hosts_by_id[id].size() - 1;
        if (other_count > 0) finding.evidence += "; also on " + format_count(other_count, "more host");
        findings.push_back(std::move(finding));
    }
}

std::vector<std::string> select_host_names(std::span<const HostOutcome> hosts, const auto& predicate) {
    std::vector<std::string> names;
    for (const HostOutcome& host : hosts) {
        if (std::ranges::any_of(host.verdicts, predicate)) names.push_back(host.name);
    }
    return names;
}

}  // namespace

Finding make_verdict_finding(const ResultVerdict& verdict) {
    const std::string& host = verdict.result->name;
    Finding finding{std::string(get_cause_id(verdict.cause)), verdict.severity, host,
                    host + ": " + verdict.evidence, get_hint(verdict)};
    if (!verdict.details.empty()) finding.evidence += "; " + verdict.details;
    finding.evidence_names_device = true;
    return finding;
}

void summarize_fleet(const HostResults& fleet, const FleetAnalysis& analysis, Report& report) {
    const std::vector<HostOutcome> outcomes = collect_host_outcomes(analysis);
    const std::span hosts = outcomes;
    const auto bad_names =
        select_host_names(hosts, [](const ResultVerdict& verdict) { return is_bad(verdict.cause); });
    const std::size_t described_count = std::min(bad_names.size(), max_described_host_count);
    const auto other_hosts = hosts.subspan(bad_names.size());
    for (const HostOutcome& host : hosts.first(described_count)) describe_bad_host(host, report.findings);
    add_findings_by_cause(hosts.subspan(described_count), report.findings);
    add_host_warnings(other_hosts, report.findings);

    report.summary = fmt::format("{} of {} bad", bad_names.size(), format_count(hosts.size(), "host"));
    if (!bad_names.empty()) {
        report.summary +=
            fmt::format(": {}{} ({})", bad_names.size() == 1 ? "" : abbreviate_names(bad_names) + "; worst: ",
                        bad_names.front(), hosts.front().worst->evidence);
    }
    const auto inconclusive_names = select_host_names(
        other_hosts, [](const ResultVerdict& verdict) { return verdict.cause != Cause::none; });
    if (!inconclusive_names.empty())
        report.summary += fmt::format("; {} inconclusive", inconclusive_names.size());

    const auto add_finding = [&](const char* id, Severity severity, const std::vector<std::string>& names,
                                 std::string_view description, const char* hint) {
        if (names.empty()) return;
        const std::string evidence = fmt::format("{} {}: {}", format_count(names.size(), "host"), description,
                                                 abbreviate_names(names));
        report.findings.push_back({id, severity, "fleet", evidence, hint});
    };
    const auto uncompared_names = select_host_names(other_hosts, [](const ResultVerdict& verdict) {
        return verdict.cause == Cause::none && !verdict.result->samples.empty() &&
               verdict.analysis.worst.metric == nullptr;
    });
    add_finding("not-compared", Severity::warn, uncompared_names, "without peers to compare with",
                "a comparison needs 3 results with the same CPUs and GPUs");
    if (!uncompared_names.empty())
        report.summary += fmt::format("; {} not compared", uncompared_names.size());
    const auto is_repeated = [](const auto& verdict) { return verdict.result->measurement_count > 1; };
    add_finding("not-reproduced", Severity::warn, select_host_names(other_hosts, is_repeated),
                "slow in one of two measurements", "look for other work that ran there at the time");
    const auto is_unlisted = [](const auto& verdict) { return !is_valid_host_name(verdict.result->name); };
    add_finding("invalid-host-name", Severity::warn, select_host_names(hosts, is_unlisted),
                "omitted from the host lists for lack of a valid name",
                "set FERRY_HOST to the scheduler's name for the host: letters, digits, '.', '-' and '_', and "
                "not ALL");
    add_finding("ignored-result", Severity::info,
                {fleet.hosts_with_ignored_results.begin(), fleet.hosts_with_ignored_results.end()},
                "with a dry run or an interrupted result, ignored in favor of a finished one", "");
    if (analysis.has_stale_majority) {
        report.findings.push_back(
            {"stale", Severity::warn, "fleet",
             fmt::format("most results are older than the newest ({}) by more than option 'max_age'",
                         report.machine.get(machine_keys::time)),
             "repeat the measurements, check the hosts' clocks, or raise option 'max_age'"});
    }
}

}  // namespace ferry::fleet
