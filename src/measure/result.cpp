#include "measure/result.h"

#include <fmt/format.h>

#include <algorithm>

namespace ferry {

void record_failure(TestResult& result, const CaseStatus& status, const ReasonsByTransfer& reasons) {
    for (std::size_t index = 0; index < result.transfers.size(); ++index) {
        TransferResult& transfer = result.transfers[index];
        if (!transfer.is_ok()) continue;
        const bool is_cause = reasons.empty() || reasons.contains(index);
        transfer.is_verified = false;
        transfer.status = is_cause ? status.status : Status::skipped;
        transfer.skip_cause = is_cause ? status.skip_cause : SkipCause::dependency;
        if (is_cause) {
            transfer.reason = reasons.empty() ? status.reason : reasons.at(index);
        } else {
            transfer.reason = fmt::format("transfer {} of this test {}", reasons.begin()->first + 1,
                                          is_failure(status.status) ? "did not complete" : "cannot run");
        }
    }
}

std::vector<double> TransferResult::compute_sample_rates() const {
    return to_vector(samples, [&](Interval sample) {
        return (transfer.bytes / (sample.get_duration() / pass_count)).bytes_per_second;
    });
}

std::optional<AggregateResult> compute_aggregate(std::span<const TransferResult> transfers) {
    if (transfers.empty() || !find_worst_transfer(transfers).is_ok()) return std::nullopt;
    return compute_aggregate(transfers, &TransferResult::is_foreground);
}

std::optional<AggregateResult> compute_aggregate(
    std::span<const TransferResult> transfers,
    const std::function<bool(const TransferResult&)>& is_selected) {
    const auto first = std::ranges::find_if(transfers, is_selected);
    if (first == transfers.end()) return std::nullopt;
    AggregateResult aggregate;
    std::vector<Interval> spans = first->samples;
    for (const TransferResult& result : transfers) {
        if (!is_selected(result)) continue;
        if (!result.is_ok()) return std::nullopt;
        aggregate.bytes += result.transfer.bytes;
        aggregate.sum_of_rates.bytes_per_second += result.get_rate().bytes_per_second;
        std::ranges::transform(spans, result.samples, spans.begin(), &Interval::merge_with);
    }
    std::vector<double> pass_times =
        to_vector(spans, [&](Interval span) { return span.get_duration().count() / first->pass_count; });
    for (const double time : pass_times)
        aggregate.sample_rates.push_back((aggregate.bytes / Seconds{time}).bytes_per_second);
    aggregate.span = compute_statistics(std::move(pass_times));
    if (first->time.count == first->samples.size()) return aggregate;
    // The retained samples are a subset, which preserves the median but not the count or the extremes.
    const auto selected_count = static_cast<std::size_t>(std::ranges::count_if(transfers, is_selected));
    aggregate.span.count = first->time.count;
    if (selected_count == first->foreground_count) aggregate.span = first->foreground_span;
    if (selected_count == 1) aggregate.span = first->time;
    return aggregate;
}

EngineAggregates compute_engine_aggregates(std::span<const TransferResult> transfers) {
    const auto get_engine_key = [](const TransferResult& result) {
        return std::pair(result.transfer.engine.kind, result.transfer.engine.index);
    };
    EngineAggregates aggregates;
    for (const TransferResult& first : transfers) {
        if (aggregates.contains(get_engine_key(first))) continue;
        aggregates[get_engine_key(first)] = compute_aggregate(transfers, [&](const TransferResult& result) {
            return get_engine_key(result) == get_engine_key(first);
        });
    }
    return aggregates;
}

const TransferResult& find_worst_transfer(std::span<const TransferResult> transfers) {
    return *std::ranges::max_element(transfers, {}, &TransferResult::status);
}

std::size_t find_first_near_max(std::span<const Bandwidth> rates) {
    const Bandwidth threshold = std::ranges::max(rates) * 0.99;
    return static_cast<std::size_t>(
        std::ranges::find_if(rates, [&](Bandwidth rate) { return rate >= threshold; }) - rates.begin());
}

}  // namespace ferry
