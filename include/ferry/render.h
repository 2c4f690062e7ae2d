#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ferry/report.h"

namespace ferry {

/// Formats the machine, the views of each table, the findings and the verdict for a terminal.
FERRY_API std::string render_text(const Report& report, bool has_color = false);

/// Formats the table `table_id`, or the main table if that is empty. Throws Error if there is no such table.
FERRY_API std::string render_csv(const Report& report, std::string_view table_id = {});

FERRY_API std::string render_json(const Report& report);
/// Parses the output of `render_json` of this release or an earlier one. Throws Error.
FERRY_API Report read_report(std::string_view json);

/// Returns a self-contained page, which embeds `reports` as JSON.
FERRY_API std::string render_html(std::span<const Report> reports);

/// Formats the metrics, statuses and findings for node-exporter's textfile collector.
FERRY_API std::string render_prometheus(const Report& report);

}  // namespace ferry
