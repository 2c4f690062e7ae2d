#include "plan/operand_parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

#include "core/strings.h"
#include "plan/format.h"
#include "plan/validate.h"

namespace ferry {
namespace {

/// The executor letters of later TransferBench versions that ferry does not support.
const std::map<char, std::string_view> unsupported_engines{
    {'I', "NIC"}, {'N', "NIC"}, {'F', "storage"}, {'B', "batched DMA"}, {'T', "tensor mover"}};
constexpr const char* engine_letter_hint = "use C (CPU threads), G (GPU kernel) or D (DMA)";

/// Parses the letters and indices of one token, such as C0G1 or D0.1, into every element of `transfers`.
class OperandParser {
public:
    OperandParser(Token token, std::vector<Transfer>& transfers, std::size_t capacity)
        : token_(token), transfers_(&transfers), capacity_(capacity) {}

    void parse_memories(std::vector<Memory> Transfer::* side) {
        if (token_.text.size() == 1 && peek_char() == 'N') return;
        while (!is_at_end()) {
            skip_rank();
            const int start = get_column();
            const auto kind = parse_memory_kind(peek_char());
            if (peek_char() == 'S')
                throw ParseError(start, "storage memory (S) is not supported",
                                 "ferry moves data between memories only");
            if (!kind && peek_char() != 'N') {
                throw make_syntax_error(
                    "a memory letter",
                    "use C (pinned), B (fine-grained) or U (pageable) for a NUMA node's memory, G, F "
                    "(fine-grained) or M (managed) for a GPU's, and N0 for none");
            }
            const std::vector<int> index_list = parse_indices();
            if (!kind) continue;
            expand_transfers(index_list, [&](Transfer& transfer, int index) {
                (transfer.*side).push_back({*kind, index, start});
            });
            check_operand_counts(transfers_->front());
        }
    }

    void parse_engine() {
        skip_rank();
        if (unsupported_engines.contains(peek_char())) {
            throw ParseError(get_column(),
                             fmt::format("{} names a {} executor, which is not supported", quote(token_.text),
                                         unsupported_engines.at(peek_char())),
                             engine_letter_hint);
        }
        const auto kind = parse_engine_kind(peek_char());
        if (!kind) throw make_syntax_error("an engine letter", engine_letter_hint);
        expand_transfers(parse_indices(), [&](Transfer& transfer, int index) {
            transfer.engine = {.kind = *kind, .index = index, .column = token_.column};
        });
        if (peek_char() == '.')
            expand_transfers(parse_indices(),
                             [](Transfer& transfer, int queue) { transfer.engine.queue = queue; });
        if (!is_at_end())
            throw make_syntax_error("the end of the engine", "a transfer has one engine, such as G0 or D0.1");
    }

private:
    [[nodiscard]] bool is_at_end() const { return position_ == token_.text.size(); }
    [[nodiscard]] int get_column() const { return token_.column + static_cast<int>(position_); }
    /// Returns the next character in upper case, or zero at the end.
    [[nodiscard]] char peek_char() const {
        return is_at_end() ? '\0' : static_cast<char>(std::toupper(token_.text[position_]));
    }
    bool consume_prefix(std::string_view text) {
        const bool is_present = token_.text.substr(position_).starts_with(text);
        if (is_present) position_ += text.size();
        return is_present;
    }

    /// Repeats the transfers once for each element of `index_list`.
    void expand_transfers(const std::vector<int>& index_list,
                          const std::function<void(Transfer&, int)>& set_index) {
        check_test_size(transfers_->size() * index_list.size(), capacity_, token_.column);
        if (index_list.size() > 1) {
            for (const Transfer& transfer : std::exchange(*transfers_, {}))
                transfers_->insert(transfers_->end(), index_list.size(), transfer);
        }
        for (std::size_t i = 0; Transfer& transfer : *transfers_)
            set_index(transfer, index_list[i++ % index_list.size()]);
    }

    void skip_rank() {
        if (peek_char() != 'R') return;
        const int start = get_column();
        if (std::ranges::max(parse_indices()) > 0) {
            throw ParseError(start, quote(token_.text) + " names another host's rank",
                             "a plan runs on one host, which is R0");
        }
    }

    /// Consumes a letter and parses the index, list or wildcard that follows it.
    std::vector<int> parse_indices() {
        const char letter = token_.text[position_++];
        if (consume_prefix("*")) return {wildcard};
        if (!consume_prefix("[")) return {parse_index(letter)};
        std::vector<int> index_list;
        do {
            const int first = parse_index(letter);
            const int last = consume_prefix("..") ? parse_index(letter) : first;
            if (last < first)
                throw ParseError(get_column() - 1, fmt::format("the range {}..{} is descending", first, last),
                                 "write the smaller index first");
            for (int index = first; index <= last; ++index) index_list.push_back(index);
            check_test_size(index_list.size(), capacity_, token_.column);
        } while (consume_prefix(","));
        if (!consume_prefix("]"))
            throw ParseError(get_column(), "the list in " + quote(token_.text) + " is not closed",
                             "omit spaces, as in G[0,2..4]");
        return index_list;
    }

    int parse_index(char letter) {
        const int start_column = get_column();
        const std::size_t start = position_;
        while (std::isdigit(peek_char()) != 0) ++position_;
        const std::string_view digits = token_.text.substr(start, position_ - start);
        if (digits.empty()) {
            throw ParseError(start_column,
                             fmt::format("the index after '{}' is missing in {}", letter, quote(token_.text)),
                             peek_char() == 'O' ? "that is the letter O; write the digit 0"
                                                : fmt::format("write a number from 0, such as {}0", letter));
        }
        constexpr int max_index = 9999;
        const auto value = to_integer(digits);
        if (!value || *value > max_index) {
            throw ParseError(start_column, fmt::format("index {} is too large", quote(digits)),
                             "devices are numbered from 0");
        }
        return static_cast<int>(*value);
    }

    [[nodiscard]] ParseError make_syntax_error(std::string_view expected, const char* hint) const {
        if (peek_char() == ',' || peek_char() == ';') {
            return {get_column(), fmt::format("'{}' is not a separator", peek_char()),
                    "separate with spaces or arrows, and concatenate memories: (C0G0->G0->G1)"};
        }
        return {get_column(),
                fmt::format("expected {}, found '{}' in {}", expected, token_.text.substr(position_, 1),
                            quote(token_.text)),
                hint};
    }

    Token token_;
    std::vector<Transfer>* transfers_;
    std::size_t capacity_;
    std::size_t position_ = 0;
};

}  // namespace

std::vector<Transfer> parse_route(const std::function<Token(const char*)>& next_token, std::size_t capacity) {
    std::vector<Transfer> transfers(1);
    OperandParser(next_token("sources"), transfers, capacity).parse_memories(&Transfer::sources);
    OperandParser(next_token("engine"), transfers, capacity).parse_engine();
    OperandParser(next_token("destinations"), transfers, capacity).parse_memories(&Transfer::destinations);
    return transfers;
}

}  // namespace ferry
