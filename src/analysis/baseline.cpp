#include "analysis/baseline.h"

#include <algorithm>
#include <ranges>

#include "report/tables/presets.h"
#include "stats/statistics.h"

namespace ferry {
namespace {

using LabelMap = std::map<std::string, std::string, std::less<>>;

bool is_gpu_record(const Record& device) { return device.get(device_keys::kind) == "gpu"; }
std::string_view get_pci_address(const Record& device) { return device.get(device_keys::pci_address); }

bool is_device_key(std::string_view key) {
    constexpr std::array names{keys::device.name, keys::peer.name, keys::row.name, keys::column.name};
    return std::ranges::contains(names, key);
}

std::string make_series_key(const MetricSeries& series) {
    return std::string(series.table) + series.get_name();
}

/// Whether each of the candidate's GPUs is at the address of exactly one of the baseline's.
bool have_same_addresses(std::span<const Record> baseline, std::span<const Record> candidate) {
    return std::ranges::all_of(candidate | std::views::filter(is_gpu_record), [&](const Record& gpu) {
        return !get_pci_address(gpu).empty() && !gpu.get(device_keys::aliased) &&
               std::ranges::count(baseline, get_pci_address(gpu), get_pci_address) == 1;
    });
}

bool have_same_gpu_count(std::span<const Record> baseline, std::span<const Record> candidate) {
    return std::ranges::count_if(baseline, is_gpu_record) == std::ranges::count_if(candidate, is_gpu_record);
}

/// Maps the label of each device of `baseline` to its label in `candidate`, or to an unused one if absent.
LabelMap match_devices(std::span<const Record> baseline, std::span<const Record> candidate) {
    // The runtime renumbers its GPUs when one is lost, so the address identifies a GPU best. Another host's
    // GPUs are matched in order.
    std::string_view gpu_key =
        (have_same_gpu_count(baseline, candidate) ? device_keys::index : device_keys::physical_index).name;
    if (have_same_addresses(baseline, candidate)) gpu_key = device_keys::pci_address.name;
    LabelMap labels;
    for (const Record& device : baseline) {
        const std::string_view key = is_gpu_record(device) ? gpu_key : device_keys::label.name;
        const auto match = std::ranges::find_if(candidate, [&](const Record& counterpart) {
            return counterpart.get(device_keys::kind) == device.get(device_keys::kind) &&
                   counterpart.find(key) != nullptr && device.find(key) != nullptr &&
                   *counterpart.find(key) == *device.find(key);
        });
        std::string label((match == candidate.end() ? device : *match).get(device_keys::label));
        if (match == candidate.end() && find_device(candidate, label) != nullptr) label += " of the baseline";
        labels.emplace(device.get(device_keys::label), label);
    }
    return labels;
}

void relabel_series(MetricSeries& series, const LabelMap& labels) {
    for (auto& [key, value] : series.labels) {
        if (const auto label = labels.find(value); is_device_key(key) && label != labels.end())
            value = label->second;
    }
}

/// Takes the median of `runs`. The distance from it to the slowest run counts as noise.
MetricSeries merge_runs(const std::vector<MetricSeries>& runs) {
    MetricSeries merged = runs.front();
    for (Metric& metric : merged.metrics) {
        std::vector<double> values;
        std::vector<double> noises;
        for (const MetricSeries& run : runs) {
            const auto match = std::ranges::find(run.metrics, metric.key, &Metric::key);
            if (match == run.metrics.end() || !have_similar_working_sets(merged, run)) continue;
            values.push_back(match->value);
            noises.push_back(match->noise);
        }
        const SampleStatistics statistics = compute_statistics(std::move(values));
        metric.value = statistics.median;
        const double slowest_ratio =
            metric.is_higher_better() ? statistics.min / metric.value : metric.value / statistics.max;
        metric.noise = std::max(compute_statistics(std::move(noises)).median, 1 - slowest_ratio);
    }
    return merged;
}

/// The allowed loss of bandwidth, as fractions.
struct Margins {
    double warning;
    double failure;
};

/// A larger loss fails regardless of noise.
constexpr double gross_loss = 0.4;

Margins get_margins(Bottleneck bottleneck) {
    switch (bottleneck) {
        case Bottleneck::device_memory: return {0.05, 0.05};
        case Bottleneck::link: return {0.12, 0.2};
        case Bottleneck::host: break;
    }
    return {0.25, gross_loss};
}

}  // namespace

Baseline::Baseline(std::span<const SavedReport> runs, std::span<const Record> candidate_devices)
    : has_same_addresses_(have_same_addresses(runs.front().report.devices, candidate_devices)),
      has_same_gpu_count_(have_same_gpu_count(runs.front().report.devices, candidate_devices)) {
    std::map<std::string, std::vector<MetricSeries>> runs_by_key;
    std::set<std::string> seen_labels;
    for (const SavedReport& run : runs) {
        const LabelMap labels = match_devices(run.report.devices, candidate_devices);
        for (MetricSeries& series : list_measured_series(run.report)) {
            relabel_series(series, labels);
            runs_by_key[make_series_key(series)].push_back(std::move(series));
        }
        for (const Record& device : run.report.devices) {
            const std::string& label = labels.find(device.get(device_keys::label))->second;
            if (!seen_labels.insert(label).second) continue;
            if (find_device(candidate_devices, label) == nullptr)
                absent_devices_.push_back({label, &device});
            else
                common_devices_.emplace_back(device).set(device_keys::label, label);
        }
    }
    for (const auto& [key, series_list] : runs_by_key) series_by_key_.emplace(key, merge_runs(series_list));
}

const MetricSeries* Baseline::find_series(const MetricSeries& candidate) const {
    const auto entry = series_by_key_.find(make_series_key(candidate));
    return entry == series_by_key_.end() ? nullptr : &entry->second;
}

bool Baseline::is_comparable(const MetricSeries& reference, const MetricSeries& candidate) const {
    // The rate of concurrent H2D copies depends on the number of GPUs.
    return have_similar_working_sets(reference, candidate) &&
           (has_same_gpu_count_ || candidate.path_kind != PathKind::h2d_all_dma);
}

std::set<std::string> Baseline::find_excluded_labels(const GpuExclusion& exclusion) const {
    auto gpus = absent_devices_ |
                std::views::filter([](const auto& device) { return is_gpu_record(*device.record); });
    const bool excludes_all =
        exclusion.is_explicit ||
        (!has_same_addresses_ && std::ranges::distance(gpus) <= std::ssize(exclusion.addresses));
    std::set<std::string> labels;
    for (const auto& [label, record] : gpus) {
        if (excludes_all || std::ranges::contains(exclusion.addresses, get_pci_address(*record)))
            labels.insert(label);
    }
    return labels;
}

bool uses_device(const MetricSeries& series, std::string_view label) {
    return std::ranges::any_of(series.labels, [&](const auto& entry) {
        return is_device_key(entry.first) && entry.second == label;
    });
}

MetricChange classify_change(const Metric& baseline, const Metric& candidate, Bottleneck bottleneck,
                             const RegressionRule& rule) {
    const Margins margins = rule.threshold ? Margins{*rule.threshold, *rule.threshold}
                                           : get_margins(candidate.is_tail ? Bottleneck::host : bottleneck);
    const double ratio = candidate.value / baseline.value;
    const double noise = baseline.noise + candidate.noise * ratio;
    // Half the rate and twice the time are both a difference of 50%.
    const double difference = 1 - std::min(ratio, 1 / ratio);
    const bool is_significant = difference > std::max(margins.failure, std::min(noise, gross_loss));
    if ((ratio > 1) == candidate.is_higher_better())
        return {is_significant ? Change::better : Change::same, noise};
    const bool has_healthy_peak = rule.requires_slow_peak && bottleneck == Bottleneck::host &&
                                  1 - ratio * candidate.peak_ratio <= margins.failure;
    if (is_significant && !has_healthy_peak) return {Change::worse, noise};
    return {difference > margins.warning ? Change::suspect : Change::same, noise};
}

}  // namespace ferry
