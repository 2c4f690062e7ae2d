#include "commands/stream/rate_tracker.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/mismatch.h"
#include "report/tables/stream.h"

namespace ferry {
namespace {

Record make_identity_row(const StreamSnapshot& snapshot) {
    return Record().set(keys::direction, to_string(snapshot.direction)).set(keys::device, snapshot.device);
}

Record make_counter_row(const StreamSnapshot& snapshot) {
    return make_identity_row(snapshot)
        .set(keys::time_s, snapshot.time)
        .set(keys::blocks_written, snapshot.counters.written_count)
        .set(keys::blocks_read, snapshot.counters.read_count)
        .set(keys::blocks_ok, snapshot.counters.ok_count)
        .set(keys::blocks_error, snapshot.counters.bad_count);
}

Record make_bad_block_row(const StreamSnapshot& snapshot, const BadBlock& block) {
    const auto format_word = [](std::uint64_t word) { return fmt::format("0x{:016x}", word); };
    Record row = make_identity_row(snapshot)
                     .set(keys::block, block.block_index)
                     .set(keys::bad_words, block.bad_word_count);
    if (block.bad_word_count == 0) return row;
    return row.set(keys::offset, block.offset)
        .set(keys::expected, format_word(block.expected))
        .set(keys::actual, format_word(block.actual))
        .set(keys::differing_bits, format_word(block.expected ^ block.actual));
}

}  // namespace

const StreamSnapshot& RateTracker::add_sample(Seconds time, const StreamPipelineState& state, bool is_last) {
    constexpr Seconds window{4};
    constexpr std::size_t max_history_size = 1024;

    // Samples arrive slightly late, so the one nearest to the window's start is used, unless less than half a
    // window would remain.
    while (window_.size() > 1 && time - (window_[0].time + window_[1].time) / 2 > window &&
           time - window_[1].time > window / 2)
        window_.pop_front();
    const std::uint64_t read_count = state.counters.read_count;
    latest.time = time;
    latest.counters = state.counters;
    latest.current_rate =
        block_size_ * (read_count - window_.front().read_count) / (time - window_.front().time);
    latest.average_rate = block_size_ * read_count / time;
    latest.bad_blocks = to_vector(state.bad_blocks, describe_bad_block);
    latest.error = state.error;
    signature_ = state.signature;
    window_.push_back({time, read_count});
    min_rate = std::min(min_rate.value_or(latest.current_rate), latest.current_rate);
    max_rate = std::max(max_rate, latest.current_rate);
    append_range(bad_blocks, state.bad_blocks | std::views::take(max_bad_block_count - bad_blocks.size()));

    if (++sample_count_ % history_stride_ == 0 || is_last)
        history.emplace_back(latest).bad_blocks = std::vector<std::string>();
    if (history.size() == max_history_size && !is_last) {
        for (std::size_t index = 0; index < max_history_size / 2; ++index)
            history[index] = history[2 * index + 1];
        history.resize(max_history_size / 2);
        history_stride_ *= 2;
    }
    return latest;
}

CaseStatus RateTracker::evaluate_status() const {
    if (!open_status_.is_ok()) return open_status_;
    const auto [written_count, read_count, ok_count, bad_count] = latest.counters;
    std::string corruption;
    if (!bad_blocks.empty())
        corruption = format_count(bad_count, "bad block") + "; " + describe_bad_block(bad_blocks.front());
    if (latest.error) {
        CaseStatus status = make_case_status(*latest.error);
        if (!corruption.empty()) status.reason += "; before that, " + corruption;
        return status;
    }
    if (signature_ != StreamStatus::response_signature)
        return {Status::error, fmt::format("the device's status has the signature 0x{:X}, not 0x{:X}",
                                           signature_, StreamStatus::response_signature)};
    if (!corruption.empty()) return {Status::corrupt, corruption};
    if (written_count != read_count || read_count != ok_count)
        return {Status::corrupt, fmt::format("{} written, but {} read and {} good",
                                             format_count(written_count, "block"), read_count, ok_count)};
    return read_count == 0 ? CaseStatus{Status::error, "no block was read"} : CaseStatus{};
}

std::vector<Table> make_stream_tables(std::span<const RateTracker> trackers, const StreamOptions& options,
                                      std::size_t device_count) {
    const std::string devices =
        device_count > 1 ? format_count(device_count, "GPU") : trackers.front().latest.device;
    Table totals = make_table(
        tables::stream,
        {{.title = fmt::format("Blocks of {} between the host and {}; rates in {}",
                               to_string(options.block_size), devices, options.unit.name),
          .keys = {keys::direction, keys::time_s, keys::blocks_written, keys::blocks_read, keys::blocks_ok,
                   keys::blocks_error, keys::bytes_per_s, keys::min_bytes_per_s, keys::max_bytes_per_s}}});
    Table bad_blocks =
        make_table(tables::bad_blocks, {{.title = "The first bad blocks",
                                         .keys = {keys::direction, keys::block, keys::bad_words, keys::offset,
                                                  keys::expected, keys::actual, keys::differing_bits}}});
    Table timeline = make_table(tables::timeline);

    for (const RateTracker& tracker : trackers) {
        const CaseStatus status = tracker.evaluate_status();
        Record& row = totals.rows.emplace_back(make_counter_row(tracker.latest));
        row.set(keys::bytes, options.block_size).set(keys::status, status.status);
        set_case_status(row.set(keys::verified, status.is_ok()), status);
        if (status.is_ok())
            row.set(keys::bytes_per_s, tracker.latest.average_rate)
                .set(keys::min_bytes_per_s, tracker.min_rate)
                .set(keys::max_bytes_per_s, tracker.max_rate);
        for (const BadBlock& block : tracker.bad_blocks)
            bad_blocks.rows.push_back(make_bad_block_row(tracker.latest, block));
        for (const StreamSnapshot& snapshot : tracker.history)
            timeline.rows.push_back(make_counter_row(snapshot).set(keys::bytes_per_s, snapshot.current_rate));
    }
    for (Table* table : {&totals, &bad_blocks, &timeline}) {
        for (Column& column : table->columns) {
            if (column.unit == Unit::bytes_per_s) column.rate_unit = options.unit.bytes_per_second;
        }
        for (View& view : table->views) {
            if (device_count > 1) view.keys.insert(view.keys.begin(), keys::device);
        }
    }
    return {std::move(totals), std::move(bad_blocks), std::move(timeline)};
}

}  // namespace ferry
