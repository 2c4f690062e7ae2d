#pragma once

#include "ferry/options/measurement.h"
#include "measure/result.h"
#include "report/tables/transfers.h"

namespace ferry {

/// Sets the columns of `tables::make_result_columns` in `row` to the aggregate of `transfers`.
void add_result_fields(Record& row, std::span<const TransferResult> transfers);

/// Counts the rows of `table`, as `noun`s, by status. In a dry run, `dry_run_note` follows the count.
std::string format_summary_line(const Table& table, std::string_view noun, const MeasurementOptions& options,
                                const RunContext& context, Seconds elapsed, bool is_interrupted,
                                std::string_view dry_run_note = {});

Table make_transfers_table();

}  // namespace ferry
