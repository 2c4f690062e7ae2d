#pragma once

#include <cstdint>

namespace ferry {

/// A transfer's arguments for CPU and GPU kernels. All addresses have the same alignment.
struct Operands {
    static constexpr int capacity = 16;

    // std::array cannot be indexed in device code.
    const std::uint32_t* sources[capacity]{};  // NOLINT(*-avoid-c-arrays)
    std::uint32_t* destinations[capacity]{};   // NOLINT(*-avoid-c-arrays)
    int source_count = 0;
    int destination_count = 0;
    std::uint64_t word_count = 0;
    std::uint32_t seed = 0;
};

/// A processor id is the chiplet's index times this, plus the compute unit's index within the chiplet.
inline constexpr int processor_ids_per_chiplet = 1000;

}  // namespace ferry
