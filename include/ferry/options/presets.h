#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "ferry/options/measurement.h"
#include "ferry/plan.h"

namespace ferry {

enum class PresetId : std::uint8_t { p2p, a2a, scaling, sweep, rsweep, schmoo, rwrite, pcopy };
enum class Directionality : std::uint8_t { unidirectional, bidirectional };
enum class AllToAllMode : std::uint8_t { copy, read, write };

/// How a preset builds its transfers.
struct TransferOptions {
    EngineKind gpu_engine = EngineKind::kernel;
    std::optional<int> gpu_worker_count{};  ///< default: a GPU's SMs, divided among its transfers
    int cpu_worker_count = 4;
    bool is_fine_grained = false;
    bool is_remote_read = false;  ///< the destination's device executes the transfer
};

/// An empty element selects transfers without that operand.
using MemoryKinds = std::vector<std::optional<MemoryKind>>;

struct SweepOptions {
    MemoryKinds sources{MemoryKind::pinned, MemoryKind::device};
    std::vector<EngineKind> engines{EngineKind::cpu, EngineKind::dma, EngineKind::kernel};
    MemoryKinds destinations{MemoryKind::pinned, MemoryKind::device};
    int min_transfer_count = 1;  ///< per test
    int max_transfer_count = 24;
    /// Bounds on the NVLink or xGMI hops from the source plus those to the destination. A bound above zero
    /// excludes all other kinds of link.
    int min_hop_count = 0;
    std::optional<int> max_hop_count{};
    bool has_random_sizes = false;
    std::uint32_t seed = 0;
};

/// docs/presets.md lists the options that each preset reads.
struct PresetOptions {
    PresetId id = PresetId::p2p;
    std::vector<Bytes> sizes{64_MiB};
    MeasurementOptions measurement{};
    TransferOptions transfer{};
    std::optional<Directionality> directionality{};  ///< default: one matrix for each
    AllToAllMode mode = AllToAllMode::copy;
    bool includes_all_pairs = false;
    int local_gpu = 0;
    std::optional<int> remote_gpu{};
    int max_worker_count = 32;
    int min_peer_count = 1;
    std::optional<int> max_peer_count{};
    SweepOptions sweep{};
    std::optional<int> max_test_count{};
    std::optional<Seconds> max_duration{};
    std::function<void(const Test&)> on_sweep_test{};  ///< called before each test of a sweep
};

}  // namespace ferry
