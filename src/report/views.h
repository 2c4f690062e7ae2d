#pragma once

#include "report/schema.h"
#include "report/text_table.h"

namespace ferry {

/// Returns `view` of `table` under its title, or an empty string if it selects no row.
std::string render_view(const Table& table, const View& view, const DisplayNames& names, bool has_color);

/// Draws times and counts on logarithmic scales, so that a single slow sample is visible.
TextTable make_histogram_table(const Histogram& histogram, std::span<const Record* const> rows);

}  // namespace ferry
