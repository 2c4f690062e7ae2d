#include "analysis/fleet/outliers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/containers.h"

namespace ferry::fleet {
namespace {

/// The range of the shortfall from the median at which a value becomes an outlier. The spread between hosts
/// selects a margin within it. A result's own spread has no effect, or it would mask an unstable host.
struct MarginRange {
    double min;
    double max;
};

/// Up to 16 hosts do not reveal how much healthy hosts differ, so the minimum is what the bottleneck needs:
/// 35% is 4.4 standard deviations of a host path with 8% scatter. Larger groups use their measured spread.
MarginRange get_margin_range(const MetricInfo& metric, std::size_t sample_count,
                             const MergeOptions& options) {
    const double weight = std::min(1.0, std::sqrt(16 / static_cast<double>(sample_count)));
    MarginRange range{0.10, 0.45 - 0.10 * weight};
    if (metric.bottleneck == Bottleneck::link) range.min = std::max(0.12, 0.20 * weight);
    if (metric.bottleneck == Bottleneck::host) range.min = std::max(0.12, 0.35 * weight);
    if (metric.is_tail_latency) range = {std::max(0.20, 0.5 * weight), 0.5};
    range.min = options.threshold.value_or(range.min);
    range.max = std::max(range.min, range.max);
    return range;
}

/// Returns a number of standard deviations that none of `sample_count` normal samples exceeds in more than
/// 99% of runs, so that false alarms do not grow with the fleet.
double compute_deviation_limit(std::size_t sample_count) {
    return std::sqrt(2 * std::log(100 * static_cast<double>(sample_count + 1)));
}

/// Returns the cluster of `values` that healthy hosts form: the value that a quarter of the hosts (at least
/// two) reach, and those that no relative step of `gap` separates from it. Slow hosts then shift neither the
/// median nor the spread, even as a majority. In a mixed fleet the cluster contains the median instead.
std::vector<double> select_healthy_cluster(std::vector<double> values, const MetricInfo& metric, double gap,
                                           bool is_mixed) {
    std::ranges::sort(values);
    if (!metric.is_time) std::ranges::reverse(values);
    const auto count = std::ssize(values);
    const auto anchor =
        values.begin() + (is_mixed ? (count - 1) / 2 : std::max<std::ptrdiff_t>(1, (count - 1) / 4));
    const auto follows_gap = [&](auto value) {
        return metric.compute_ratio(*value, *std::prev(value)) < 1 - gap;
    };
    auto first = anchor;
    while (first != values.begin() && !follows_gap(first)) --first;
    auto last = std::next(anchor);
    while (last != values.end() && !follows_gap(last)) ++last;
    return {first, last};
}

struct PathSpread {
    double sum = 0;
    int metric_count = 0;
};

/// What the values of one metric are compared with.
struct Reference {
    double median;
    double spread;
    MarginRange range;
    const PathSpread* path = nullptr;
};

Reference make_reference(const MetricDistribution& distribution, std::vector<double> values,
                         const MergeOptions& options) {
    const MetricInfo& metric = *distribution.metric;
    const MarginRange range = get_margin_range(metric, values.size(), options);
    constexpr double min_gap = 0.05;  // a smaller one would split the healthy hosts
    const SampleStatistics cluster = compute_statistics(
        select_healthy_cluster(std::move(values), metric, std::max(range.min, min_gap), options.is_mixed));
    // The median absolute deviation of few samples underestimates the spread by about this factor.
    const auto count = static_cast<double>(cluster.count);
    const double spread = cluster.relative_mad * count / (count - 0.8);
    const double median = distribution.statistics.median;
    return {metric.compute_ratio(cluster.median, median) > 1 ? cluster.median : median, spread, range};
}

HostAnalysis analyze_result(const HostResults& fleet, const HostResult& result,
                            const std::map<std::uint32_t, Reference>& references, double deviation_limit) {
    // A shortfall that equals the margin counts, whatever the rounding.
    constexpr double epsilon = 1e-9;
    HostAnalysis analysis;
    for (const auto& [index, value] : result.samples) {
        const auto entry = references.find(index);
        if (entry == references.end()) continue;
        const auto& [median, metric_spread, range, path] = entry->second;
        const MetricComparison comparison{&fleet.metrics[index], value, median};
        const double ratio = comparison.get_ratio();
        if (analysis.worst.metric == nullptr || ratio < analysis.worst.get_ratio())
            analysis.worst = comparison;
        // The spread of one metric can be small by chance; the mean over similar devices rarely is.
        const double spread = std::max(metric_spread, path->sum / path->metric_count);
        const double margin = std::clamp(deviation_limit * spread, range.min, range.max);
        if (ratio < 1 && 1 - ratio + epsilon >= margin) analysis.outliers.push_back(comparison);
    }
    std::ranges::stable_sort(analysis.outliers, {}, &MetricComparison::get_ratio);
    return analysis;
}

using ValuesByMetric = std::map<std::uint32_t, std::vector<double>>;

std::vector<MetricDistribution> pool_by_path(const HostResults& fleet, const ValuesByMetric& values) {
    std::vector<MetricDistribution> distributions;
    std::map<std::string, std::vector<std::uint32_t>> indices_by_path;
    for (const std::uint32_t metric_index : std::views::keys(values)) {
        const MetricInfo& metric = fleet.metrics[metric_index];
        std::vector<std::uint32_t>& indices = indices_by_path[metric.path];
        if (indices.empty()) distributions.push_back({&metric, {}});
        indices.push_back(metric_index);
    }
    // One pool at a time keeps the peak memory low.
    for (MetricDistribution& distribution : distributions) {
        std::vector<double> pool;
        for (const std::uint32_t index : indices_by_path[distribution.metric->path])
            append_range(pool, values.at(index));
        distribution.statistics = compute_statistics(std::move(pool));
    }
    return distributions;
}

/// Returns, by key, the value that more than half of `group` has.
std::map<std::string, std::string> find_majority_config(const HostResults& fleet, const ResultGroup& group) {
    std::map<std::uint32_t, std::size_t> counts;
    for (const HostResult* result : group) {
        for (const std::uint32_t index : result->property_indices) ++counts[index];
    }
    std::map<std::string, std::string> config;
    for (const auto& [index, count] : counts) {
        if (2 * count > group.size()) config.insert(fleet.properties[index]);
    }
    return config;
}

std::string describe_config_differences(const HostResults& fleet, const HostResult& result,
                                        const std::map<std::string, std::string>& majority_config) {
    std::string text;
    for (const std::uint32_t index : result.property_indices) {
        const auto& [key, value] = fleet.properties[index];
        const auto entry = majority_config.find(key);
        if (entry == majority_config.end() || entry->second == value) continue;
        if (!text.empty()) text += "; ";
        text += fmt::format("{} is {}, but {} on most hosts", key, value, entry->second);
    }
    return text;
}

}  // namespace

std::vector<HostAnalysis> analyze_group(const HostResults& fleet, HardwareGroup& group,
                                        const MergeOptions& options) {
    ValuesByMetric values;
    for (const HostResult* result : group.results) {
        for (const auto& [index, value] : result->samples) values[index].push_back(value);
    }
    group.by_path = pool_by_path(fleet, values);
    std::map<std::uint32_t, Reference> references;
    std::map<std::string, PathSpread> path_spreads;
    std::size_t sample_count = 0;
    for (auto& [index, metric_values] : values) {
        group.by_metric.push_back({&fleet.metrics[index], compute_statistics(metric_values)});
        if (metric_values.size() < min_group_size) continue;
        sample_count += metric_values.size();
        Reference reference = make_reference(group.by_metric.back(), std::move(metric_values), options);
        PathSpread& path = path_spreads[fleet.metrics[index].path];
        path.sum += reference.spread;
        ++path.metric_count;
        reference.path = &path;
        references.emplace(index, reference);
    }
    const auto majority_config = find_majority_config(fleet, group.results);
    return to_vector(group.results, [&](const HostResult* result) {
        HostAnalysis analysis =
            analyze_result(fleet, *result, references, compute_deviation_limit(sample_count));
        analysis.config_differences = describe_config_differences(fleet, *result, majority_config);
        return analysis;
    });
}

}  // namespace ferry::fleet
