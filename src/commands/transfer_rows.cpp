#include "commands/transfer_rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/strings.h"

namespace ferry {

void add_result_fields(Record& row, std::span<const TransferResult> transfers) {
    const TransferResult& worst = find_worst_transfer(transfers);
    row.set(keys::status, worst.status)
        .set(keys::verified, std::ranges::all_of(transfers, &TransferResult::is_verified))
        .set(keys::in_cache, std::ranges::all_of(transfers, &TransferResult::is_in_cache))
        .set(keys::aliased, std::ranges::any_of(transfers, &TransferResult::is_aliased));
    Bytes moved_bytes;
    Bytes verified_bytes;
    for (const TransferResult& transfer : transfers) {
        moved_bytes += transfer.moved_bytes;
        verified_bytes += transfer.verified_bytes;
    }
    row.set(keys::moved_bytes, moved_bytes).set(keys::verified_bytes, verified_bytes);
    if (std::ranges::any_of(transfers, &TransferResult::is_kernel_ignored))
        row.set(keys::kernel_ignored, true);
    if (!worst.is_ok()) {
        set_case_status(row, worst.get_case_status());
        return;
    }
    const std::optional<AggregateResult> total = compute_aggregate(transfers);
    const SampleStatistics& time = total ? total->span : worst.time;
    row.set(keys::bytes_per_s, total ? total->get_rate() : worst.get_rate())
        .set(keys::relative_mad, time.relative_mad)
        .set(keys::samples, time.count)
        .set(keys::noisy, time.is_noisy())
        .set(keys::median_s, Seconds{time.median})
        .set(keys::min_s, Seconds{time.min})
        .set(keys::max_s, Seconds{time.max});
}

std::string format_summary_line(const Table& table, std::string_view noun, const MeasurementOptions& options,
                                const RunContext& context, Seconds elapsed, bool is_interrupted,
                                std::string_view dry_run_note) {
    const auto count_rows = [&](auto predicate) {
        return static_cast<std::size_t>(std::ranges::count_if(table.rows, predicate));
    };
    const auto count_status = [&](Status status) {
        return count_rows(
            [&](const Record& row) { return row.contains(keys::status) && get_row_status(row) == status; });
    };
    constexpr std::array verification_texts{"and verified", "with only the last pass verified",
                                            "but not verified"};
    const std::size_t planned_count = count_rows(is_dry_run_row);
    std::string line =
        context.dry_run
            ? fmt::format("dry run, {} would be measured{}", format_count(planned_count, noun), dry_run_note)
            : fmt::format("{} measured {} in {}", format_count(count_status(Status::ok), noun),
                          verification_texts.at(static_cast<std::size_t>(options.verify)),
                          to_string(elapsed));
    const auto append_count = [&](std::size_t row_count, std::string_view description) {
        if (row_count > 0) line += fmt::format(", {} {}", row_count, description);
    };
    append_count(count_status(Status::corrupt), "corrupt");
    append_count(count_status(Status::timeout), "timed out");
    append_count(count_status(Status::error), "failed");
    append_count(count_status(Status::skipped) - planned_count, "skipped");
    append_count(count_rows([](const Record& row) { return row.get(keys::kernel_ignored); }),
                 fmt::format("without option 'kernel' {} (not applicable)", options.engine.kernel));
    return is_interrupted ? line + ", then interrupted" : line;
}

Table make_transfers_table() {
    return make_table(
        tables::transfers,
        {{.keys = {keys::test, keys::transfer, keys::sources, keys::engine, keys::destinations, keys::workers,
                   keys::bytes, keys::bytes_per_s, keys::relative_mad, keys::samples, keys::kernel}}});
}

}  // namespace ferry
