#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <string_view>
#include <vector>

#include "commands/presets/matrices.h"

namespace ferry::presets {

/// These parse plan letters such as "CG", and throw Error.
MemoryKinds parse_memory_kinds(std::string_view letters);
std::vector<EngineKind> parse_engine_kinds(std::string_view letters);

enum class SweepOrder : std::uint8_t { smallest_first, random };

/// Generates tests from subsets of the transfers that a machine supports. A seed gives the same tests
/// everywhere.
class SweepGenerator {
public:
    SweepGenerator(const Machine& machine, const TransferOptions& transfer_options,
                   const SweepOptions& options, SweepOrder order);

    /// Returns nullopt if no subset is left. Random order never exhausts them. Throws Error.
    std::optional<Test> generate_test(Bytes size);

private:
    bool advance_subset();
    void select_random_subset();

    const Machine* machine_;
    std::vector<Transfer> transfers_;
    SweepOrder order_;
    bool has_random_sizes_;
    std::size_t min_transfer_count_;
    std::size_t max_transfer_count_;
    std::vector<std::size_t> selected_indices_;
    std::mt19937_64 random_engine_;
};

}  // namespace ferry::presets
