#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ferry {

enum class TextStyle : std::uint8_t { plain, heading, dim, success, warning, failure };

/// Wraps `text` in the terminal escape codes for `style` if `has_color` is set.
std::string apply_style(std::string_view text, TextStyle style, bool has_color);

/// Text in aligned columns.
class TextTable {
public:
    struct Cell {
        std::string text{};
        bool is_right_aligned = false;
        TextStyle style = TextStyle::plain;
    };

    /// `add_row` and `add_note` escape control characters.
    void add_row(std::vector<Cell> cells);
    /// Adds a line that spans the columns and does not affect their widths.
    void add_note(std::string_view text, TextStyle style);

    [[nodiscard]] std::string format_text(bool has_color) const;

private:
    struct Line {
        std::vector<Cell> cells;
        bool is_aligned;
    };
    std::vector<Line> lines_;
};

}  // namespace ferry
