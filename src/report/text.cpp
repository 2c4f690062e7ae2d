#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "core/strings.h"
#include "report/render.h"
#include "report/views.h"

namespace ferry {
namespace {

constexpr std::array<std::string_view, 3> verdict_labels{"OK", "WARN", "FAIL"};

std::int64_t get_label_index(const Record& device) {
    return device.get(device_keys::label_index).value_or(0);
}

bool can_share_line(const Record& device, const Record& next_device) {
    return device.get(device_keys::description) == next_device.get(device_keys::description) &&
           get_label_index(device) < get_label_index(next_device) &&
           get_label_index(device) + 1 == get_label_index(next_device);
}

std::string format_heading(const Report& report, const DisplayNames& names, bool has_color) {
    std::string text;
    const auto add_line = [&](TextStyle style, const std::string& line) {
        text += apply_style(escape_control_characters(line), style, has_color) + '\n';
    };
    add_line(TextStyle::heading,
             fmt::format("ferry {} on {}", report.command, report.machine.get(machine_keys::host)));
    if (report.machine.get(machine_keys::simulated))
        add_line(TextStyle::warning, fmt::format("SIMULATED ({}): these results describe no real machine",
                                                 report.machine.get(machine_keys::simulation)));
    if (const auto fault = report.settings.get(setting_keys::fault); !fault.empty())
        add_line(TextStyle::warning,
                 fmt::format("FAULT INJECTED ({}): the failures below are intentional", fault));
    TextTable devices;
    for (const auto group : report.devices | std::views::chunk_by(can_share_line)) {
        std::string name = get_display_name(names, group.front().get(device_keys::label));
        if (group.size() > 1) name += fmt::format("-{}", get_label_index(group.back()));
        devices.add_row({{name}, {std::string(group.front().get(device_keys::description))}});
    }
    return text + devices.format_text(has_color);
}

std::string format_finding(const Finding& finding, const DisplayNames& names, bool has_color) {
    constexpr std::array styles{TextStyle::dim, TextStyle::warning, TextStyle::failure};
    constexpr std::array labels{"note", "warning", "failure"};
    const auto index = static_cast<std::size_t>(finding.severity);
    const std::string tag = fmt::format("{} [{}]", labels.at(index), escape_control_characters(finding.id));
    std::string text = apply_style(tag, styles.at(index), has_color) + ' ' +
                       escape_control_characters(describe_finding(finding, names));
    if (finding.cost && finding.severity != Severity::info)
        text += fmt::format("; {} lost", to_string(*finding.cost));
    if (!finding.remedy.empty()) text += "\n    " + escape_control_characters(finding.remedy);
    return text + '\n';
}

std::string format_verdict(const Report& report, bool has_color) {
    constexpr std::array styles{TextStyle::success, TextStyle::warning, TextStyle::failure};
    const auto index = static_cast<std::size_t>(report.verdict());
    return fmt::format("{}: {}", apply_style(verdict_labels.at(index), styles.at(index), has_color),
                       escape_control_characters(report.summary));
}

}  // namespace

std::string describe_finding(const Finding& finding, const DisplayNames& names) {
    if (finding.evidence_names_device || finding.device.empty()) return finding.evidence;
    return get_display_name(names, finding.device) + ": " + finding.evidence;
}

std::string render_text(const Report& report, bool has_color) {
    const DisplayNames names = make_display_names(report.devices);
    std::string text = format_heading(report, names, has_color);
    for (const Table& table : report.tables) {
        for (const View& view : table.views) text += render_view(table, view, names, has_color);
    }
    text += '\n';
    for (const Finding& finding : report.findings) text += format_finding(finding, names, has_color);
    return text + format_verdict(report, has_color) + '\n';
}

std::string render_line(const Report& report) {
    return fmt::format("{}{}{}\n", format_verdict(report, false),
                       report.machine.get(machine_keys::simulated) ? " [SIMULATED]" : "",
                       report.settings.get(setting_keys::fault).empty() ? "" : " [FAULT INJECTED]");
}

bool is_verdict_line(std::string_view text) {
    return std::ranges::contains(verdict_labels, text.substr(0, text.find(": "))) &&
           !trim_whitespace(text).contains('\n');
}

std::string render_alerts(const Report& report) {
    const DisplayNames names = make_display_names(report.devices);
    std::string text;
    for (const Finding& finding : report.findings) {
        if (finding.severity != Severity::info) text += format_finding(finding, names, false);
    }
    return text;
}

}  // namespace ferry
