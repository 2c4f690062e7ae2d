#include "analysis/fleet/verdicts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <tuple>

#include "analysis/fleet/host_lists.h"
#include "core/finding_ids.h"
#include "core/strings.h"
#include "report/render.h"

namespace ferry::fleet {
namespace {

/// Has no effect if `verdict` already has a cause that is at least as severe.
void raise_verdict(ResultVerdict& verdict, Cause cause, std::string evidence, std::string details = {}) {
    if (cause >= verdict.cause) return;
    verdict.cause = cause;
    verdict.evidence = std::move(evidence);
    verdict.details = std::move(details);
}

std::string format_metric_value(const MetricInfo& metric, double value) {
    return metric.is_time ? to_string(Seconds{value}) : to_string(Bandwidth{value});
}

/// Returns seconds since the epoch, or nullopt if `text` is not an ISO 8601 time in UTC.
std::optional<double> parse_result_time(const std::string& text) {
    std::tm fields{};
    if (strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &fields) == nullptr) return std::nullopt;
    return static_cast<double>(timegm(&fields));
}

/// Returns the finding for a GPU that `check` skipped because another job filled its memory, or null.
const Finding* find_full_gpu(const HostResult& result) {
    const auto finding = std::ranges::find(result.findings, finding_id::gpu_full, &Finding::id);
    return finding == result.findings.end() ? nullptr : &*finding;
}

class FleetAnalyzer {
public:
    FleetAnalyzer(const HostResults& fleet, const MergeOptions& options)
        : fleet_(&fleet), options_(&options), hosts_(split_by_key(fleet.results, &HostResult::name)) {
        analysis_.verdicts =
            to_vector(fleet.results, [](const HostResult& result) { return ResultVerdict{&result}; });
        for (const auto results : hosts_) {
            HostInventory& inventory = inventories_.emplace_back(HostInventory{results.front().name, {}});
            for (const HostResult& result : results)
                inventory.devices = unite_devices(inventory.devices, *result.devices);
        }
    }

    FleetAnalysis analyze() && {
        std::ranges::for_each(analysis_.verdicts, check_own_result);
        if (!options_->is_mixed) check_devices();
        check_missing_metrics();
        check_outliers();
        check_ages();
        check_pairs();
        return std::move(analysis_);
    }

private:
    ResultVerdict& get_verdict(const HostResult& result) {
        return analysis_.verdicts[static_cast<std::size_t>(&result - fleet_->results.data())];
    }

    static void check_own_result(ResultVerdict& verdict) {
        const HostResult& result = *verdict.result;
        if (result.status == Status::corrupt) raise_verdict(verdict, Cause::corrupt, result.reason);
        if (result.status == Status::timeout) raise_verdict(verdict, Cause::timeout, result.reason);
        if (result.status == Status::error) raise_verdict(verdict, Cause::error, result.reason);
        if (const Finding* failure = result.find_failure_finding())
            raise_verdict(verdict, Cause::failed_check, describe_finding(*failure));
        if (const Finding* full_gpu = find_full_gpu(result))
            raise_verdict(verdict, Cause::excluded, full_gpu->evidence);
        if (result.completion != Completion::finished)
            raise_verdict(verdict, Cause::unfinished,
                          result.completion == Completion::dry_run ? "dry run" : "interrupted");
        else if (result.status == Status::skipped)
            raise_verdict(verdict, Cause::not_measured, "nothing was measured", result.reason);
    }

    void check_devices() {
        const auto missing_by_host = find_missing_devices(inventories_);
        for (std::size_t i = 0; i < hosts_.size(); ++i) {
            const std::optional<MissingDevices>& missing = missing_by_host[i];
            // The devices of an interrupted host's other ranks are unknown.
            const bool is_partial = std::ranges::any_of(hosts_[i], [](const HostResult& result) {
                return result.completion == Completion::interrupted && result.devices->empty();
            });
            if (!missing || is_partial) continue;
            for (const HostResult& result : hosts_[i])
                raise_verdict(get_verdict(result), Cause::missing_device, missing->summary, missing->details);
        }
    }

    void check_missing_metrics() {
        // Ranks that see different GPUs of a host name their metrics differently, so only the results at the
        // same index on equal hosts must have the same metrics.
        std::map<std::tuple<std::string, std::string, std::size_t>, ResultGroup> groups;
        for (std::size_t i = 0; i < hosts_.size(); ++i) {
            const std::string host_hardware = describe_hardware(inventories_[i].devices);
            for (std::size_t index = 0; const HostResult& result : hosts_[i]) {
                if (result.status == Status::ok && result.completion == Completion::finished &&
                    find_full_gpu(result) == nullptr)
                    groups[{host_hardware, describe_hardware(*result.devices), index}].push_back(&result);
                if (!result.devices->empty()) ++index;
            }
        }
        for (const auto& [key, group] : groups) check_metrics_of_group(group);
    }

    /// Each result must have the metrics that more than half of `group` has.
    void check_metrics_of_group(const ResultGroup& group) {
        const std::vector<MetricInfo>& metrics = fleet_->metrics;
        std::vector<std::size_t> counts(metrics.size());
        for (const HostResult* result : group) {
            for (const MetricSample& sample : result->samples) ++counts[sample.metric_index];
        }
        std::vector<std::size_t> expected_indices;
        for (std::size_t index = 0; index < counts.size(); ++index) {
            if (2 * counts[index] > group.size() && !metrics[index].is_between_hosts)
                expected_indices.push_back(index);
        }
        std::vector<const HostResult*> last_owners(metrics.size());
        for (const HostResult* result : group) {
            for (const MetricSample& sample : result->samples) last_owners[sample.metric_index] = result;
            std::vector<std::size_t> missing = expected_indices;
            std::erase_if(missing, [&](std::size_t index) { return last_owners[index] == result; });
            if (missing.empty()) continue;
            raise_verdict(get_verdict(*result), Cause::missing_metric,
                          "no result for " + metrics[missing.front()].display_name,
                          format_count(missing.size(), "result") + " missing that most equal hosts have");
        }
    }

    void check_outliers() {
        std::map<std::string, ResultGroup> groups;
        for (const HostResult& result : fleet_->results) {
            if (!result.devices->empty() || !result.samples.empty())
                groups[describe_hardware(*result.devices)].push_back(&result);
        }
        for (auto& [hardware, results] : groups) {
            HardwareGroup& group = analysis_.groups.emplace_back(HardwareGroup{hardware, std::move(results)});
            for (std::size_t i = 0; HostAnalysis& analysis : analyze_group(*fleet_, group, *options_)) {
                ResultVerdict& verdict = get_verdict(*group.results[i++]);
                verdict.analysis = std::move(analysis);
                if (verdict.analysis.outliers.empty()) continue;
                const MetricComparison& worst = verdict.analysis.outliers.front();
                raise_verdict(verdict, Cause::outlier,
                              fmt::format("{} at {:.0f}% of the fleet median", worst.metric->display_name,
                                          100 * worst.get_ratio()),
                              fmt::format("{}, median {}; {} beyond the margin",
                                          format_metric_value(*worst.metric, worst.value),
                                          format_metric_value(*worst.metric, worst.median),
                                          format_count(verdict.analysis.outliers.size(), "result")));
            }
        }
        std::ranges::stable_sort(analysis_.groups, std::greater{},
                                 [](const HardwareGroup& group) { return group.results.size(); });
    }

    /// The reference is the median time, so that one wrong clock or one repeated host invalidates no other.
    void check_ages() {
        std::vector<std::pair<double, const HostResult*>> times;
        for (const HostResult& result : fleet_->results) {
            if (const auto time = parse_result_time(result.time)) times.emplace_back(*time, &result);
        }
        if (times.empty()) return;
        std::ranges::sort(times);
        const auto& [median_time, median_result] = times[times.size() / 2];
        const double max_age = options_->max_age.value_or(default_max_age).count();
        for (const auto& [time, result] : times) {
            if (median_time - time <= max_age) break;
            raise_verdict(get_verdict(*result), Cause::stale, "measured at " + result->time,
                          "the median result was measured at " + median_result->time);
        }
        analysis_.has_stale_majority = times.back().first - median_time > max_age;
    }

    /// Must be the last check, since it depends on which hosts are bad. Also sets the severities.
    void check_pairs() {
        std::set<std::string_view> bad_hosts;
        for (const ResultVerdict& verdict : analysis_.verdicts) {
            if (is_bad(verdict.cause)) bad_hosts.insert(verdict.result->name);
        }
        // Without a bad host at either end, a failed transfer cannot be attributed.
        std::map<std::string_view, std::string> reasons;
        for (const auto& [sender, receiver] : fleet_->failed_pairs) {
            if (bad_hosts.contains(sender) || bad_hosts.contains(receiver)) continue;
            reasons[sender] = reasons[receiver] =
                fmt::format("the transfer from {} to {} failed", sender, receiver);
        }
        for (ResultVerdict& verdict : analysis_.verdicts) {
            const std::string& host = verdict.result->name;
            if (fleet_->has_pending_pairs)
                raise_verdict(verdict, Cause::unfinished, "the transfers between hosts did not finish");
            if (reasons.contains(host)) raise_verdict(verdict, Cause::failed_pair, reasons[host]);
            if (fleet_->excluded_hosts.contains(host))
                raise_verdict(verdict, Cause::excluded, "not measured between hosts",
                              fleet_->excluded_hosts.at(host));
            if (is_bad(verdict.cause) || verdict.cause == Cause::failed_pair ||
                (verdict.cause == Cause::unfinished && !fleet_->expects_unfinished_results))
                verdict.severity = Severity::fail;
        }
    }

    const HostResults* fleet_;
    const MergeOptions* options_;
    std::vector<std::span<const HostResult>> hosts_;
    std::vector<HostInventory> inventories_;  // of `hosts_`
    FleetAnalysis analysis_;
};

}  // namespace

std::string_view get_cause_id(Cause cause) {
    constexpr std::array ids{
        "corrupt",      "timeout",    "error",       "missing",  "not-measured", "missing", "outlier",
        "failed-check", "unfinished", "failed-pair", "left-out", "stale",        ""};
    static_assert(ids.size() == static_cast<std::size_t>(Cause::none) + 1);
    return ids.at(static_cast<std::size_t>(cause));
}

FleetAnalysis analyze_fleet(const HostResults& fleet, const MergeOptions& options) {
    return FleetAnalyzer(fleet, options).analyze();
}

}  // namespace ferry::fleet
