#include "plan/format.h"

#include <fmt/format.h>

#include <cctype>
#include <string_view>

namespace ferry {
namespace {

// In the order of the enumerations.
constexpr std::string_view memory_letters = "CBUPGFM";
constexpr std::string_view engine_letters = "CGD";

template <typename Kind>
std::optional<Kind> find_kind(std::string_view letters, char letter) {
    const std::size_t position =
        letters.find(static_cast<char>(std::toupper(static_cast<unsigned char>(letter))));
    return position == std::string_view::npos ? std::nullopt : std::optional(static_cast<Kind>(position));
}

std::string format_index(int index) { return index == wildcard ? "*" : std::to_string(index); }

}  // namespace

std::optional<MemoryKind> parse_memory_kind(char letter) {
    if (letter == 'H' || letter == 'h') return MemoryKind::pageable;
    return find_kind<MemoryKind>(memory_letters, letter);
}
std::optional<EngineKind> parse_engine_kind(char letter) {
    return find_kind<EngineKind>(engine_letters, letter);
}
char get_letter(MemoryKind kind) { return memory_letters.at(static_cast<std::size_t>(kind)); }
char get_letter(EngineKind kind) { return engine_letters.at(static_cast<std::size_t>(kind)); }

std::string to_string(const Memory& memory) { return get_letter(memory.kind) + format_index(memory.index); }

std::string to_string(std::span<const Memory> memories) {
    std::string text;
    for (const Memory& memory : memories) text += to_string(memory);
    return text.empty() ? "N0" : text;
}

std::string to_string(const EngineId& engine) {
    const std::string name = get_letter(engine.kind) + format_index(engine.index);
    return engine.queue ? fmt::format("{}.{}", name, format_index(*engine.queue)) : name;
}

std::string format_route(const Transfer& transfer) {
    return to_string(transfer.sources) + "->" + to_string(transfer.engine) + "->" +
           to_string(transfer.destinations);
}

std::string to_string(const Test& test) {
    std::string line = fmt::format("-{}", test.transfers.size());
    for (const Transfer& transfer : test.transfers)
        line += fmt::format(" ({} {} {})", format_route(transfer), transfer.workers, transfer.bytes.count);
    return line;
}

}  // namespace ferry
