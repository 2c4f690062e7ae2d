#include "report/text_table.h"

#include <fmt/color.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/strings.h"

namespace ferry {

std::string apply_style(std::string_view text, TextStyle style, bool has_color) {
    using enum fmt::terminal_color;
    static const std::array<fmt::text_style, 6> styles{
        {{}, fmt::emphasis::bold, fmt::emphasis::faint, fg(green), fg(yellow), fg(red)}};
    if (!has_color) return std::string(text);
    return fmt::format(styles.at(static_cast<std::size_t>(style)), "{}", text);
}

void TextTable::add_row(std::vector<Cell> cells) {
    for (Cell& cell : cells) cell.text = escape_control_characters(cell.text);
    lines_.push_back({std::move(cells), true});
}

void TextTable::add_note(std::string_view text, TextStyle style) {
    lines_.push_back({{{escape_control_characters(text), false, style}}, false});
}

std::string TextTable::format_text(bool has_color) const {
    std::vector<std::size_t> widths;
    for (const Line& line : lines_) {
        widths.resize(std::max(widths.size(), line.cells.size()));
        for (std::size_t i = 0; line.is_aligned && i < line.cells.size(); ++i)
            widths[i] = std::max(widths[i], line.cells[i].text.size());
    }
    std::string text;
    for (const Line& line : lines_) {
        // Spaces are deferred, so that lines have no trailing whitespace.
        std::size_t pending_space_count = 0;
        for (std::size_t i = 0; i < line.cells.size(); ++i) {
            const Cell& cell = line.cells[i];
            const std::size_t padding = line.is_aligned ? widths[i] - cell.text.size() : 0;
            if (line.is_aligned && widths[i] == 0) continue;
            pending_space_count += 2 + (cell.is_right_aligned ? padding : 0);
            if (!cell.text.empty())
                text.append(std::exchange(pending_space_count, 0), ' ')
                    .append(apply_style(cell.text, cell.style, has_color));
            pending_space_count += cell.is_right_aligned ? 0 : padding;
        }
        text.erase(text.find_last_not_of(' ') + 1) += '\n';
    }
    return text;
}

}  // namespace ferry
