#pragma once

#include <set>

#include "core/machine.h"
#include "ferry/options/compare.h"
#include "report/metrics.h"

namespace ferry {

/// A device of a baseline that the candidate lacks.
struct AbsentDevice {
    std::string label;  ///< in the baseline's series; differs from every label of the candidate
    const Record* record;
};

/// The measurements of one or more runs, as the reference for a run on the devices `candidate_devices`.
/// Each metric is the median of the runs, and GPUs have the labels that the candidate gives them.
class Baseline {
public:
    /// `runs` must not be empty, and must outlive this object.
    Baseline(std::span<const SavedReport> runs, std::span<const Record> candidate_devices);

    /// Returns null if no run measured `candidate`.
    [[nodiscard]] const MetricSeries* find_series(const MetricSeries& candidate) const;
    /// Whether `reference` and `candidate` were measured under the same conditions.
    [[nodiscard]] bool is_comparable(const MetricSeries& reference, const MetricSeries& candidate) const;

    [[nodiscard]] const std::map<std::string, MetricSeries>& get_series() const { return series_by_key_; }
    [[nodiscard]] const std::vector<Record>& get_common_devices() const { return common_devices_; }
    [[nodiscard]] const std::vector<AbsentDevice>& get_absent_devices() const { return absent_devices_; }
    /// Returns the labels of the absent GPUs that `exclusion` accounts for.
    [[nodiscard]] std::set<std::string> find_excluded_labels(const GpuExclusion& exclusion) const;

private:
    std::map<std::string, MetricSeries> series_by_key_;
    std::vector<Record> common_devices_;
    std::vector<AbsentDevice> absent_devices_;
    bool has_same_addresses_ = false;
    bool has_same_gpu_count_ = false;
};

/// Whether the device with `label` is an endpoint of `series`.
bool uses_device(const MetricSeries& series, std::string_view label);

/// In order of severity.
enum class Change : std::uint8_t {
    better,
    same,
    suspect,  ///< beyond the warning margin, but within the failure margin or the noise
    worse,
};

struct MetricChange {
    Change change = Change::same;
    double noise = 0;  ///< of both runs, as a fraction of the baseline
};

struct RegressionRule {
    /// As in `CompareOptions`.
    std::optional<double> threshold{};
    /// If set, a host-bound rate fails only if its fastest sample does too: other processes slow most
    /// samples, but a fault slows all.
    bool requires_slow_peak = false;
};

/// Compares two values of one metric.
MetricChange classify_change(const Metric& baseline, const Metric& candidate, Bottleneck bottleneck,
                             const RegressionRule& rule);

}  // namespace ferry
