#include "plan/parse.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "core/strings.h"
#include "plan/operand_parser.h"
#include "plan/validate.h"
#include "platform/text_encoding.h"

namespace ferry {
namespace {

constexpr Bytes max_line_size = 1_MiB;
constexpr std::string_view simple_syntax =
    "COUNT WORKERS (SOURCES->ENGINE->DESTINATIONS) ..., as in: 1 4 (C0->C0->C0)";
constexpr std::string_view advanced_syntax =
    "-COUNT (SOURCES->ENGINE->DESTINATIONS WORKERS BYTES) ..., as in: -1 (C0->C0->C0 4 64M)";

bool is_digit(char character) { return character >= '0' && character <= '9'; }

bool is_separator(char character) { return std::string_view(" \t\f\v()->").contains(character); }

bool starts_negative_number(std::string_view line, std::size_t position) {
    return line[position] == '-' && (position == 0 || is_separator(line[position - 1])) &&
           position + 1 < line.size() && is_digit(line[position + 1]);
}

/// Splits `line` at whitespace, parentheses and arrows, up to any comment. A number keeps its minus sign.
std::vector<Token> tokenize_line(std::string_view line) {
    line = line.substr(0, line.find('#'));
    std::vector<Token> tokens;
    for (std::size_t position = 0; position < line.size();) {
        const std::size_t start = position++;
        if (is_separator(line[start]) && !starts_negative_number(line, start)) continue;
        while (position < line.size() && !is_separator(line[position])) ++position;
        tokens.push_back({line.substr(start, position - start), static_cast<int>(start) + 1});
    }
    return tokens;
}

class LineParser {
public:
    using WarningCallback = std::function<void(const ParseError&)>;

    /// `on_warning` receives recoverable errors, and may throw them.
    LineParser(std::vector<Token> tokens, WarningCallback on_warning)
        : tokens_(std::move(tokens)), on_warning_(std::move(on_warning)) {}

    std::vector<Transfer> parse_transfers() {
        const std::size_t count = parse_transfer_count();
        if (count == 0) return {};
        const int shared_workers = is_advanced_ ? 0 : parse_worker_count();
        const int shared_workers_column = tokens_[position_ - 1].column;
        std::vector<Transfer> transfers;
        for (std::size_t parsed_count = 0; parsed_count < count; ++parsed_count) {
            if (is_at_end()) {
                throw ParseError(get_end_column(),
                                 fmt::format("the count is {}, but the line has {}", count,
                                             format_count(parsed_count, "transfer")),
                                 "make the count match the transfers that follow it");
            }
            add_route(transfers, shared_workers, shared_workers_column);
        }
        if (!is_at_end()) {
            const Token extra = tokens_[position_];
            if (const auto error = find_non_ascii_byte(extra)) on_warning_(*error);
            on_warning_(ParseError(
                extra.column,
                fmt::format("the count is {}, but {} follows the last transfer", count, quote(extra.text)),
                is_digit(extra.text.front()) && !is_advanced_
                    ? fmt::format("workers and bytes for each transfer need {}", advanced_syntax)
                    : "raise the count, or start a comment with #"));
        }
        return transfers;
    }

private:
    [[nodiscard]] bool is_at_end() const { return position_ == tokens_.size(); }
    [[nodiscard]] int get_end_column() const {
        return tokens_.back().column + static_cast<int>(tokens_.back().text.size());
    }
    [[nodiscard]] std::string get_syntax_hint() const {
        return fmt::format("write {}", is_advanced_ ? advanced_syntax : simple_syntax);
    }

    /// Word processors and web pages insert non-ASCII dashes, arrows and spaces.
    static std::optional<ParseError> find_non_ascii_byte(const Token& token) {
        const auto* const byte =
            std::ranges::find_if(token.text, [](unsigned char code) { return code < 0x20 || code > 0x7E; });
        if (byte == token.text.end()) return std::nullopt;
        return ParseError(
            token.column + static_cast<int>(byte - token.text.begin()),
            fmt::format("byte 0x{:02X} is not printable ASCII", static_cast<unsigned char>(*byte)),
            "retype any typographic dash, arrow or space as -, -> or a space");
    }

    Token consume_token(const std::string& token_name) {
        if (is_at_end())
            throw ParseError(get_end_column(), "the line ends before the " + token_name, get_syntax_hint());
        if (const auto error = find_non_ascii_byte(tokens_[position_])) throw ParseError(*error);
        return tokens_[position_++];
    }

    std::int64_t parse_bounded_integer(const std::string& token_name, std::int64_t min, std::int64_t max) {
        const Token token = consume_token(token_name);
        const std::string_view digits =
            token.text.substr(token.text.starts_with('-') || token.text.starts_with('+') ? 1 : 0);
        if (digits.empty() || !std::ranges::all_of(digits, is_digit)) {
            throw ParseError(token.column,
                             fmt::format("expected the {}, found {}", token_name, quote(token.text)),
                             position_ == 2 ? fmt::format("{}; or {}", get_syntax_hint(), advanced_syntax)
                                            : get_syntax_hint());
        }
        const auto number = to_integer(token.text.starts_with('+') ? digits : token.text);
        if (!number || *number < min || *number > max) {
            throw ParseError(token.column,
                             fmt::format("the {} {} is out of range", token_name, quote(token.text)),
                             fmt::format("expected 1 to {}", max));
        }
        return *number;
    }

    /// Returns zero if the line is not a test.
    std::size_t parse_transfer_count() {
        constexpr auto max = static_cast<std::int64_t>(max_transfers_per_test);
        std::int64_t count = 0;
        try {
            count = parse_bounded_integer("transfer count", -max, max);
        } catch (const ParseError& error) {
            // A line that starts like a number is a malformed test, not prose.
            if (tokens_.front().text.find_first_of("0123456789-+\xE2") == 0) throw;
            on_warning_(error);
            return 0;
        }
        if (count == 0) {
            on_warning_(ParseError(tokens_.front().column, "the transfer count is zero",
                                   "a test needs at least one transfer; start the line with # to skip it"));
        }
        is_advanced_ = count < 0;
        return static_cast<std::size_t>(std::abs(count));
    }

    int parse_worker_count() {
        return static_cast<int>(parse_bounded_integer("worker count", 0, max_workers));
    }

    Bytes parse_byte_count() {
        const Token token = consume_token("byte count");
        // No memory operand ends in "ib", and "64 MiB" must not be parsed as 64 bytes.
        const bool has_unit = !is_at_end() && to_lowercase(tokens_[position_].text).ends_with("ib");
        const std::string text =
            has_unit ? fmt::format("{} {}", token.text, consume_token("unit").text) : std::string(token.text);
        try {
            const Bytes size = parse_size(text);
            check_word_multiple(size);
            return size;
        } catch (const Error& error) {
            throw ParseError(token.column, error.what(), error.remedy());
        }
    }

    void add_route(std::vector<Transfer>& transfers, int worker_count, int workers_column) {
        std::vector<Transfer> route = parse_route(std::bind_front(&LineParser::consume_token, this),
                                                  max_transfers_per_test - transfers.size());
        Bytes size;
        if (is_advanced_) {
            worker_count = parse_worker_count();
            workers_column = tokens_[position_ - 1].column;
            size = parse_byte_count();
        }
        for (Transfer& transfer : route) {
            transfer.workers = worker_count;
            transfer.bytes = size;
            validate_transfer(transfer, workers_column);
            transfers.push_back(std::move(transfer));
        }
    }

    std::vector<Token> tokens_;
    WarningCallback on_warning_;
    std::size_t position_ = 0;
    bool is_advanced_ = false;
};

/// Removes the first line from `text`. Lines end in LF, CRLF or CR.
std::string_view extract_line(std::string_view& text) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
    return line;
}

}  // namespace

Plan parse_plan(std::string_view text, const std::string& source_name,
                const std::function<void(const Error&)>& on_ignored) {
    const std::string location = escape_control_characters(source_name);
    const auto decoded = at_place(location, [&] { return decode_utf16(text); });
    if (decoded) text = *decoded;
    if (text.contains('\0')) {
        throw Error(ErrorCode::bad_input, "the plan is binary data, or UTF-16 without a byte order mark",
                    "save the plan as UTF-8 or ASCII text")
            .at(location);
    }
    Plan plan{.origin = source_name};
    std::size_t transfer_count = 0;
    for (int line_number = 1; !text.empty(); ++line_number) {
        std::string_view line = extract_line(text);
        // Concatenated files can have a byte order mark at the start of any line.
        if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
        try {
            if (line.size() > max_line_size.count)
                throw ParseError(1, "the line is too long", "the limit is " + to_string(max_line_size));
            if (line.starts_with("##")) plan.remarks.push_back({std::string(line), line_number});
            std::vector<Token> tokens = tokenize_line(line);
            if (tokens.empty()) continue;
            const auto on_warning = [&](const ParseError& error) {
                if (!on_ignored) throw error;
                on_ignored(error.with_location(source_name, line_number));
            };
            std::vector<Transfer> transfers = LineParser(std::move(tokens), on_warning).parse_transfers();
            check_plan_size(transfer_count += transfers.size());
            if (!transfers.empty()) plan.tests.push_back({std::move(transfers), line_number});
        } catch (const ParseError& error) {
            throw error.with_location(source_name, line_number);
        }
    }
    if (plan.tests.empty()) {
        throw Error(ErrorCode::bad_input, "the plan has no test",
                    fmt::format("write a line of {}", simple_syntax))
            .at(location);
    }
    return plan;
}

}  // namespace ferry
