#pragma once

#include <optional>
#include <span>
#include <string>

#include "ferry/plan.h"

namespace ferry {

/// Letters are case-insensitive. N (no memory) is not a kind.
std::optional<MemoryKind> parse_memory_kind(char letter);
std::optional<EngineKind> parse_engine_kind(char letter);
char get_letter(MemoryKind kind);
char get_letter(EngineKind kind);

std::string to_string(const Memory& memory);
/// Returns "C0G1", for example, or "N0" if `memories` is empty.
std::string to_string(std::span<const Memory> memories);
std::string to_string(const EngineId& engine);
/// Returns "C0->D0->G0", for example.
std::string format_route(const Transfer& transfer);
/// Returns `test` as a plan line in the advanced syntax.
std::string to_string(const Test& test);

}  // namespace ferry
