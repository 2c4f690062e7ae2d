#include <algorithm>
#include <array>
#include <cmath>

#include "report/views.h"

namespace ferry {
namespace {

/// Maps times in nanoseconds to text columns on a logarithmic scale.
struct LogTimeAxis {
    double min_time;
    double max_time;

    [[nodiscard]] std::size_t get_column_index(double time) const {
        constexpr double column_count = 72;
        const double columns_per_octave =
            std::min(8.0, (column_count - 1) / std::max(1.0, std::log2(max_time / min_time)));
        return static_cast<std::size_t>(
            std::max(0.0, std::log2(time / min_time) * columns_per_octave + 1e-6));
    }

    [[nodiscard]] std::string format_labels() const {
        std::string text;
        for (int power = 0; std::pow(10.0, power) <= max_time; ++power) {
            for (const int digit : {1, 2, 5}) {
                const double time = digit * std::pow(10.0, power);
                if (time < min_time || time > max_time ||
                    (!text.empty() && get_column_index(time) <= text.size()))
                    continue;
                text.resize(get_column_index(time), ' ');
                text += '|' + to_string(Seconds{time * 1e-9});
            }
        }
        return text;
    }
};

std::string format_bars(const std::vector<double>& counts) {
    constexpr std::array bars{"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const double scale = 7 / std::log(std::max(2.0, std::ranges::max(counts)));
    std::string text;
    for (const double count : counts)
        text += count < 1 ? " " : bars.at(static_cast<std::size_t>(std::lround(scale * std::log(count))));
    return text;
}

}  // namespace

TextTable make_histogram_table(const Histogram& histogram, std::span<const Record* const> rows) {
    const auto get_time = [&](const Record* row) {
        return std::max(1.0, row->number(histogram.time_key).value_or(1));
    };
    const auto [fastest, slowest] = std::ranges::minmax(rows, {}, get_time);
    const LogTimeAxis axis{get_time(fastest), get_time(slowest)};

    std::vector<std::string_view> names;
    std::map<std::string_view, std::vector<double>> counts_by_name;
    for (const Record* row : rows) {
        const std::string_view name = row->text(histogram.row_key);
        std::vector<double>& counts = counts_by_name[name];
        if (counts.empty()) names.push_back(name);
        const std::size_t index = axis.get_column_index(get_time(row));
        counts.resize(std::max(counts.size(), index + 1));
        counts[index] += row->number(histogram.count_key).value_or(0);
    }
    TextTable table;
    for (const std::string_view name : names)
        table.add_row({{std::string(name)}, {format_bars(counts_by_name[name])}});
    table.add_row({{}, {axis.format_labels(), false, TextStyle::dim}});
    return table;
}

}  // namespace ferry
