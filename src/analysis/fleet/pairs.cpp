#include "analysis/fleet/pairs.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/fleet/outliers.h"
#include "core/strings.h"
#include "report/tables/fleet.h"

namespace ferry::fleet {
namespace {

using enum TrafficPattern;
using PairGroup = std::vector<const PairResult*>;

/// The circle method of round-robin scheduling: each host is paired with its reflection about `pivot`, and
/// `pivot` with the last host, or with none if `host_count` is odd.
std::optional<int> find_partner(int host, int host_count, int circle_size, int pivot) {
    if (host == circle_size) return pivot;
    if (host != pivot) return (2 * pivot - host + circle_size) % circle_size;
    return circle_size < host_count ? std::optional(circle_size) : std::nullopt;
}

const char* get_memory_name(const PairMeasurements& pairs, const PairCase& pair_case) {
    return pairs.uses_gpu_memory && !pair_case.is_latency() ? "GPU" : "host";
}

/// A bad host affects all of its pairs, but only one pair of each good host, so attribution needs several.
void attribute_group(const std::string& name, const PairGroup& group, HostResult& host, HostResults& fleet) {
    std::vector<double> values;
    for (const PairResult* result : group) {
        if (result->is_ok()) values.push_back(result->value);
    }
    if (values.size() >= min_group_size) {
        const bool is_time = group.front()->get_case().is_latency();
        const MetricInfo metric{.name = name,
                                .display_name = name,
                                .path = name,
                                .bottleneck = is_time ? Bottleneck::host : Bottleneck::link,
                                .is_time = is_time,
                                .is_between_hosts = true};
        host.samples.push_back({fleet.register_metric(metric), compute_statistics(std::move(values)).median});
    }
    for (const Status status : {Status::corrupt, Status::timeout, Status::error}) {
        const auto count = std::ranges::count(group, status, &PairResult::status);
        if (count < 2 || 2 * count <= std::ssize(group) || is_failure(host.status)) continue;
        host.status = status;
        host.reason = fmt::format("{}, in {} of {}: {}", name, count, format_count(group.size(), "pair"),
                                  (*std::ranges::find(group, status, &PairResult::status))->reason);
    }
    if (std::ranges::count(group, Status::skipped, &PairResult::status) == std::ssize(group))
        fleet.excluded_hosts.try_emplace(host.name, fmt::format("{}: {}", name, group.front()->reason));
}

void add_unmeasured_findings(std::span<const PairResult> results, std::span<const CaseSelection> selections,
                             Report& report) {
    for (const CaseSelection& selection : selections) {
        std::string_view reason = "no host returned a result";
        bool has_run = false;
        for (const PairResult& result : results) {
            if (!std::ranges::contains(selection.case_indices, result.case_index)) continue;
            has_run |= result.status != Status::skipped;
            reason = result.reason;
        }
        if (has_run || report.interrupted) continue;
        report.findings.push_back({"case-not-measured", Severity::fail, "fleet",
                                   fmt::format("{} measured nothing: {}", selection.option, reason)});
        report.summary += fmt::format("; {} measured nothing", selection.option);
    }
    const auto is_skipped = [](const PairResult& result) {
        return result.status == Status::skipped && !result.is_waived();
    };
    if (const auto count = std::ranges::count_if(results, is_skipped); count > 0) {
        report.findings.push_back({"pairs-skipped", Severity::warn, "fleet",
                                   fmt::format("{} of {} between hosts did not run: {}", count,
                                               format_count(results.size(), "transfer"),
                                               std::ranges::find_if(results, is_skipped)->reason),
                                   "raise --deadline, or lower --rounds"});
    }
}

std::vector<View> make_pair_views(const PairMeasurements& pairs, std::size_t host_count) {
    constexpr std::size_t max_grid_size = 16;
    std::vector<View> views{
        {.title = "Waived", .filter = Record().set(keys::waived, true), .keys = {keys::test_case}}};
    if (host_count > max_grid_size) {
        views.push_back(
            {.title = "Slow and failed pairs",
             .filter = Record().set(keys::flagged, true),
             .keys = {keys::test_case, keys::from, keys::to, keys::bytes_per_s, keys::latency_s}});
        return views;
    }
    std::map<std::string_view, const PairCase*> cases_by_name;
    for (const PairResult& result : pairs.results) {
        if (!result.is_waived()) cases_by_name[result.get_case().name] = &result.get_case();
    }
    for (const auto& [name, pair_case] : cases_by_name) {
        Grid grid{.row_key = keys::from, .column_key = keys::to};
        if (pair_case->is_latency()) grid.value_key = keys::latency_s.name;
        views.push_back({.title = fmt::format("From host (row) to host (column), {} memory: {}{}",
                                              get_memory_name(pairs, *pair_case), name,
                                              pair_case->is_latency() ? "" : ", GB/s"),
                         .filter = Record().set(keys::test_case, name),
                         .grid = std::move(grid)});
    }
    return views;
}

Record make_pair_row(const PairMeasurements& pairs, const PairResult& result) {
    const PairCase& pair_case = result.get_case();
    Record row;
    row.set(keys::test_case, pair_case.name);
    if (result.is_waived())
        return set_case_status(row.set(keys::status, Status::skipped).set(keys::waived, true), result);
    row.set(keys::from, result.sender)
        .set(keys::round, result.round)
        .set(keys::memory, get_memory_name(pairs, pair_case))
        .set(keys::bytes, pair_case.is_latency() ? word_size : pairs.size);
    set_case_status(row, result);
    if (result.is_ok()) {
        row.set(keys::relative_mad, result.relative_mad)
            .set(keys::samples, result.sample_count)
            .set(keys::verified, true);
        if (pair_case.is_latency())
            row.set(keys::latency_s, Seconds{result.value});
        else
            row.set(keys::bytes_per_s, Bandwidth{result.value});
    }
    return row.set(keys::to, result.receiver);
}

}  // namespace

const std::vector<PairCase> pair_cases{
    {"bandwidth", unidirectional},
    {"latency", latency},
    {"multinode_device_to_device_memcpy_read_ce", unidirectional, true},
    {"multinode_device_to_device_memcpy_write_ce", unidirectional, true},
    {"multinode_device_to_device_bidirectional_memcpy_read_ce", bidirectional, true},
    {"multinode_device_to_device_bidirectional_memcpy_write_ce", bidirectional, true},
    {"multinode_bisect_write_ce", bisection, true},
    {"multinode_device_to_device_memcpy_read_sm", kernel},
    {"multinode_device_to_device_memcpy_write_sm", kernel},
    {"multinode_device_to_device_bidirectional_memcpy_read_sm", kernel},
    {"multinode_device_to_device_bidirectional_memcpy_write_sm", kernel},
    {"multinode_device_to_device_all_to_one_write_sm", kernel},
    {"multinode_device_to_device_all_from_one_read_sm", kernel},
    {"multinode_device_to_device_broadcast_one_to_all_sm", kernel},
    {"multinode_device_to_device_broadcast_all_to_all_sm", kernel},
};

std::vector<Step> make_steps(int host, int host_count, const std::vector<std::size_t>& case_indices,
                             int max_round_count) {
    const int circle_size = host_count - 1 + host_count % 2;
    const int round_count = std::min(max_round_count, circle_size);
    std::vector<Step> steps;
    for (const std::size_t case_index : case_indices) {
        const TrafficPattern pattern = pair_cases.at(case_index).pattern;
        if (pattern == kernel || host_count < 2) continue;
        if (pattern == bisection)
            steps.push_back({case_index, 1, (host + host_count / 2) % host_count,
                             (host + host_count - host_count / 2) % host_count});
        for (int round = 0; round < round_count && pattern != bisection; ++round) {
            // If only some rounds run, their pivots are evenly spaced.
            const auto partner =
                find_partner(host, host_count, circle_size,
                             static_cast<int>(std::int64_t{round} * circle_size / round_count));
            if (pattern == bidirectional) {
                steps.push_back({case_index, round + 1, partner, partner});
                continue;
            }
            const Step sending{case_index, round + 1, partner, {}};
            const Step receiving{case_index, round + 1, {}, partner};
            steps.push_back(partner > host ? sending : receiving);
            steps.push_back(partner > host ? receiving : sending);
        }
    }
    return steps;
}

void attribute_pairs_to_hosts(const PairMeasurements& pairs, HostResults& fleet) {
    std::map<std::string_view, std::map<std::string, PairGroup>> groups_by_host;
    for (const PairResult& result : pairs.results) {
        const std::string name(result.get_case().name);
        groups_by_host[result.sender][name + " to other hosts"].push_back(&result);
        groups_by_host[result.receiver][name + " from other hosts"].push_back(&result);
        if (is_failure(result.status)) fleet.failed_pairs.emplace(result.sender, result.receiver);
    }
    for (HostResult& host : fleet.results) {
        if (host.time.empty()) continue;
        for (const auto& [name, group] : groups_by_host[host.name]) attribute_group(name, group, host, fleet);
    }
}

void add_pairs(const PairMeasurements& pairs, std::span<const CaseSelection> selections,
               Report& fleet_report) {
    std::map<std::string_view, bool> is_bad_host;
    for (const Record& row : fleet_report.tables.front().rows)
        is_bad_host[row.get(keys::host)] |= row.get(keys::bad);
    std::map<std::size_t, std::vector<double>> rates_by_case;
    for (const PairResult& result : pairs.results) {
        if (result.is_ok() && !result.get_case().is_latency())
            rates_by_case[result.case_index].push_back(result.value);
    }
    std::vector<double> min_rates(pair_cases.size());
    for (auto& [index, rates] : rates_by_case)
        min_rates[index] = compute_statistics(std::move(rates)).median / 2;

    Table table = make_table(tables::host_pairs, make_pair_views(pairs, is_bad_host.size()));
    PairGroup slow_pairs;
    std::size_t failure_count = 0;
    for (const PairResult& result : pairs.results) {
        const bool is_slow = result.is_ok() && result.value < min_rates[result.case_index];
        table.rows.push_back(
            make_pair_row(pairs, result).set(keys::flagged, is_slow || is_failure(result.status)));
        if (is_slow && !is_bad_host[result.sender] && !is_bad_host[result.receiver])
            slow_pairs.push_back(&result);
        if (is_failure(result.status)) ++failure_count;
    }
    if (!slow_pairs.empty())
        fleet_report.findings.push_back(
            {"slow-pair", Severity::warn, "fleet",
             fmt::format("{} of good hosts below half the median, such as {} to {}",
                         format_count(slow_pairs.size(), "pair"), slow_pairs.front()->sender,
                         slow_pairs.front()->receiver),
             "check the switches and cables between them, and look for other traffic"});
    if (failure_count > 0)
        fleet_report.summary += fmt::format("; {} of {} between hosts failed", failure_count,
                                            format_count(pairs.results.size(), "transfer"));
    add_unmeasured_findings(pairs.results, selections, fleet_report);
    fleet_report.tables.push_back(std::move(table));
}

}  // namespace ferry::fleet
