#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/device.h"

namespace ferry {

/// The bandwidth that the hardware should reach on one path, and the tolerated shortfall.
struct ExpectedBandwidth {
    Bandwidth rate;
    Bandwidth ceiling;  ///< a measurement above this is invalid
    std::string source;
    double warn_fraction = 0;  ///< of `rate`; zero if a shortfall is not a hardware fault
    double fail_fraction = 0;  ///< of `rate`; zero if platforms differ too much to fail a path
    std::string formula{};     ///< the derivation of `rate`
};

enum class TrafficType : std::uint8_t {
    dma,
    peer_dma,
    kernel,
    dma_bidirectional,
    kernel_bidirectional,
    pageable,
    cpu_stores
};

/// Returns the DMA bandwidth of `link` per direction. An unknown `max_payload_size` counts as 256 bytes.
Bandwidth compute_dma_bandwidth(PcieLink link, std::optional<int> max_payload_size = {});

std::optional<ExpectedBandwidth> compute_expected_link_bandwidth(const Link& link, TrafficType traffic);

/// `access_count` is the number of memory accesses per byte: 2 for a copy.
std::optional<ExpectedBandwidth> compute_expected_memory_bandwidth(const DeviceInfo& device,
                                                                   int access_count);

}  // namespace ferry
