#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "ferry/units.h"

namespace ferry {

inline constexpr std::size_t max_buffers_per_side = 16;
inline constexpr std::size_t max_transfers_per_test = 1024;
inline constexpr std::size_t max_transfers_per_plan = 2'000'000;
inline constexpr int max_workers = 4096;
inline constexpr int max_dma_queue = 31;
/// An index or queue that stands for all that the machine has. The transfer is repeated for each.
inline constexpr int wildcard = -1;

enum class DeviceKind : std::uint8_t {
    node,  ///< a NUMA node
    gpu,
    opencl,
    card,  ///< a raw PCIe device, such as an FPGA board
};

enum class MemoryKind : std::uint8_t {
    pinned,
    fine_host,
    pageable,
    pinned_near_gpu,  ///< indexed by GPU; resolves to `pinned` on that GPU's nearest NUMA node
    device,
    fine_device,
    managed,
};

enum class EngineKind : std::uint8_t { cpu, kernel, dma };

enum class Access : std::uint8_t {
    bulk,
    /// A pointer chase: dependent loads from one source, whose size is a power of two.
    chase_in_order,
    chase_scattered,  ///< a pointer chase in an order that defeats prefetchers
};

/// Returns the kind of device that the index of a memory or an engine counts. `gpu` stands for the selected
/// kind of accelerator, which may be OpenCL devices or a card.
constexpr DeviceKind device_kind(MemoryKind kind) {
    switch (kind) {
        case MemoryKind::pinned:
        case MemoryKind::fine_host:
        case MemoryKind::pageable: return DeviceKind::node;
        case MemoryKind::pinned_near_gpu:
        case MemoryKind::device:
        case MemoryKind::fine_device:
        case MemoryKind::managed: break;
    }
    return DeviceKind::gpu;
}
constexpr DeviceKind device_kind(EngineKind kind) {
    switch (kind) {
        case EngineKind::cpu: return DeviceKind::node;
        case EngineKind::kernel:
        case EngineKind::dma: break;
    }
    return DeviceKind::gpu;
}

struct Memory {
    MemoryKind kind = MemoryKind::pinned;
    int index = 0;
    int column = 0;  ///< the position in the plan's text, for errors; not compared

    bool operator==(const Memory& rhs) const { return kind == rhs.kind && index == rhs.index; }
    bool operator<(const Memory& rhs) const { return std::tie(kind, index) < std::tie(rhs.kind, rhs.index); }
};

struct EngineId {
    EngineKind kind = EngineKind::cpu;
    int index = 0;
    std::optional<int> queue{};  ///< the DMA queue in D0.1, or the chiplet in G0.1
    int column = 0;

    bool operator==(const EngineId& rhs) const {
        return kind == rhs.kind && index == rhs.index && queue == rhs.queue;
    }
};

/// Every destination receives the float sum of the sources. With no source the engine only writes; with no
/// destination it only reads.
struct Transfer {
    std::vector<Memory> sources{};
    EngineId engine{};
    std::vector<Memory> destinations{};
    int workers = 1;  ///< threads or blocks; for a kernel, zero searches for the best count
    Bytes bytes{};    ///< zero until a size is applied to the plan
    /// Background load: the transfer runs twice as long as the others, and is excluded from the aggregate.
    bool background = false;
    /// Transfers of one test that set this, and read the same size from the same memory, share one source
    /// buffer. Use it only where a link is the bottleneck, since the cache then serves some reads.
    bool shares_source = false;
    Access access = Access::bulk;
    std::string kernel{};  ///< see `EngineOptions::kernel`; empty to autotune

    bool operator==(const Transfer&) const = default;
};

/// Transfers that run at the same time.
struct Test {
    std::vector<Transfer> transfers{};
    int line = 0;  ///< in the plan's text; zero for a generated test
};

/// A comment that starts with ##.
struct Remark {
    std::string text;
    int line = 0;
};

struct Plan {
    std::string origin{};  ///< the file's name, for errors
    std::vector<Test> tests{};
    std::vector<Remark> remarks{};
};

}  // namespace ferry
