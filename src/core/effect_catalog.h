#pragma once

#include <array>

#include "core/effect.h"
#include "ferry/plan.h"

namespace ferry {

struct EffectInfo {
    EffectId id;
    const char* name;
    DeviceKind device_kind;
    const char* description;
};

/// The only list of the effects' names. It includes those that no back end of this build implements.
inline constexpr auto effect_catalog = [] {
    using enum EffectId;
    constexpr DeviceKind gpu = DeviceKind::gpu;
    constexpr DeviceKind node = DeviceKind::node;
    return std::to_array<EffectInfo>({
        {bank_conflicts, "bank-conflicts", gpu, "shared memory bank conflicts by stride; broadcast, padding"},
        {coalescing, "coalescing", gpu, "global memory accesses by stride and misalignment"},
        {occupancy, "occupancy", gpu, "resident blocks as limited by shared memory"},
        {gpu_caches, "gpu-caches", gpu, "load latency by working set"},
        {tlb_reach, "tlb-reach", gpu, "latency of a cached load by address span"},
        {atomics, "atomics", gpu, "contention of atomic additions"},
        {divergence, "divergence", gpu, "branch divergence within a warp"},
        {transfer_size, "transfer-size", gpu, "copy size against launch overhead"},
        {host_memory, "host-memory", gpu, "pinned, pageable and managed memory"},
        {overlap, "overlap", gpu, "overlap of copies and kernels"},
        {cpu_caches, "cpu-caches", node, "load latency by working set"},
        {stride, "stride", node, "cache lines and the prefetcher"},
        {false_sharing, "false-sharing", node, "two threads that write to one cache line"},
        {streaming_stores, "streaming-stores", node, "non-temporal against cached stores"},
        {remote_memory, "remote-memory", node, "load latency by NUMA node"},
    });
}();

}  // namespace ferry
