#pragma once

#include <optional>

#include "commands/matrix.h"
#include "ferry/options/presets.h"

/// These functions build the unsized tests of the presets. They throw Error if a required GPU does not exist.
namespace ferry::presets {

/// Copies between all NUMA nodes and GPUs. With `has_gpu_fallback`, a GPU executes the copies that CPU
/// threads cannot.
Matrix make_p2p_matrix(const Machine& machine, const TransferOptions& options, Directionality directionality,
                       bool has_gpu_fallback);

struct AllToAllConfig {
    std::size_t source_count = 1;
    std::size_t destination_count = 1;
    bool is_direct_only = true;  ///< excludes local transfers and multi-hop xGMI pairs
};

/// Returns one test in which every GPU sends to every other, or no test if there is no pair.
Matrix make_all_to_all_matrix(const Machine& machine, const TransferOptions& options, AllToAllConfig config);

/// `gpu` copies to each NUMA node and GPU, with each worker count up to `max_count`.
Matrix make_scaling_matrix(const Machine& machine, int gpu, int max_count);

/// GPU `local` reads, writes and copies its memory and that of `remote`, with up to `max_count` workers.
Matrix make_schmoo_matrix(const Machine& machine, const TransferOptions& options, int local,
                          std::optional<int> remote, int max_count);

/// Concurrent transfers between `local_gpu` and a subset of its peers.
struct FanOutConfig {
    int local_gpu = 0;
    std::optional<MemoryKind> source{};
    std::optional<MemoryKind> destination{};
    bool is_inbound = false;  ///< sources are on the peers, and destinations on `local_gpu`
    int min_peer_count = 1;
    std::optional<int> max_peer_count{};
};

/// Returns a row for each subset, ordered by size and then by bit mask. A single GPU is its own peer.
Matrix make_fan_out_matrix(const Machine& machine, const TransferOptions& options,
                           const FanOutConfig& config);
FanOutConfig make_remote_write_config(const TransferOptions& options);
FanOutConfig make_parallel_copy_config(const TransferOptions& options);

}  // namespace ferry::presets
