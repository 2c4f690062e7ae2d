#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/strings.h"
#include "report/render.h"

namespace ferry {
namespace {

// cmake/page.cmake generates this file from page/ and Chart.js.
#include "page.inc"

constexpr std::string_view page_prefix = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>ferry</title>
<style>{}</style>
</head>
<body>
<noscript>This report is drawn by JavaScript. Its data is the JSON in this file.</noscript>
<script type="application/json" id="results">[)";
constexpr std::string_view page_suffix = R"(]</script>
<script type="application/json" id="names">{}</script>
<script>{}</script>
<script>{}</script>
</body>
</html>
)";

/// In JSON, '<' occurs only in strings. Escaping it prevents text from closing the script element.
std::string escape_script_json(std::string_view json) {
    return fmt::format("{}", fmt::join(split_string(json, '<'), "\\u003c"));
}

}  // namespace

std::string render_html(std::span<const Report> reports) {
    std::string page = fmt::format(page_prefix, page_style);
    DisplayNames names;
    for (const Report& report : reports) {
        page += (&report == reports.data() ? "" : ",") + escape_script_json(render_json(report));
        names.merge(make_display_names(report.devices));
    }
    return page + fmt::format(page_suffix, escape_script_json(format_json_object(names)), chart_library,
                              page_script);
}

}  // namespace ferry
