#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "analysis/fleet/inventory.h"
#include "measure/case_runner.h"
#include "report/metrics.h"

namespace ferry::fleet {

struct MetricInfo {
    std::string name;          ///< identifies the metric in tables, and is stable across releases
    std::string display_name;  ///< for messages
    std::string path;          ///< `display_name` without the devices; metrics with the same path are pooled
    Bottleneck bottleneck = Bottleneck::host;
    bool is_time = false;
    bool is_tail_latency = false;
    bool is_between_hosts = false;

    /// Returns the performance of `value` relative to `reference`: below 1 is slower, also for times.
    [[nodiscard]] double compute_ratio(double value, double reference) const {
        return is_time ? reference / value : value / reference;
    }
};

struct MetricSample {
    std::uint32_t metric_index;
    double value;  ///< bytes per second, or seconds
};

enum class Completion : std::uint8_t { finished, dry_run, interrupted };

/// The part of one result that the merge needs. A host has several if its ranks see different GPUs.
/// The status is `skipped` if nothing was measured.
struct HostResult : CaseStatus {
    std::string name{};
    std::string time{};  ///< empty if the host returned no result
    std::string run_id{};
    std::optional<std::int64_t> rank{};   ///< with `run_id`, identifies repeated measurements by ferry-fleet
    const DeviceList* devices = nullptr;  ///< owned by HostResults; never null there
    std::vector<std::uint32_t> property_indices{};  ///< into HostResults::properties
    bool is_aliased = false;
    Completion completion = Completion::finished;
    int measurement_count = 1;
    std::vector<MetricSample> samples{};
    std::vector<Finding> findings{};  ///< warnings and failures

    /// Returns null if there is none.
    [[nodiscard]] const Finding* find_failure_finding() const;
    [[nodiscard]] bool has_failure() const { return is_failure(status) || find_failure_finding() != nullptr; }
};

/// The results of all hosts. Several threads may add results concurrently.
class HostResults {
public:
    /// `source` names the result in messages. Throws Error if its command, or whether it is simulated,
    /// differs from earlier results.
    void add_result(const std::string& source, const Report& report);
    /// Adds a host that returned no result. With `Status::skipped`, the run was interrupted.
    void add_failure(std::string host, CaseStatus status);
    std::uint32_t register_metric(const MetricInfo& metric);

    /// Sorts `results` by host, combines repeated measurements of a rank, and removes superseded results. May
    /// be called again after more results were added.
    void consolidate();

    std::vector<HostResult> results;
    std::vector<MetricInfo> metrics;
    std::vector<std::pair<std::string, std::string>> properties;  ///< of machines: key and value
    std::string command;
    std::string simulation;  ///< empty for real machines
    std::string fault;
    /// Hosts whose dry run or interrupted result was ignored in favor of a finished one.
    std::set<std::string> hosts_with_ignored_results;
    /// Hosts that could not take part in the requested transfers between hosts, with the reason.
    std::map<std::string, std::string> excluded_hosts;
    /// The sender and the receiver of each failed transfer between hosts.
    std::set<std::pair<std::string, std::string>> failed_pairs;
    /// Whether transfers between hosts were requested and have not finished.
    bool has_pending_pairs = false;
    /// Whether the current run is a dry run or was interrupted, so that unfinished results are no failure.
    bool expects_unfinished_results = false;

private:
    void require_compatible(const std::string& source, const Report& report);
    void remove_superseded_results();

    std::mutex mutex_;
    std::string first_source_;
    std::set<DeviceList> device_lists_;
    std::unordered_map<std::string, std::uint32_t> metric_indices_;
    std::map<std::pair<std::string, std::string>, std::uint32_t> property_indices_;
};

}  // namespace ferry::fleet
