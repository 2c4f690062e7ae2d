// Latency and stream measurement for a device that implements only Buffer, Engine and Job. Data moves between
// host memory and device memory, by the DMA engine or, if there is none, the kernel engine.

#pragma once

#include "core/numa_node.h"

namespace ferry {

/// Throws Error with the code `unavailable` unless the engine can copy `size` bytes in both directions.
void check_copy_support(Device& device, const NumaNode& host, Bytes size);

std::vector<LatencyPath> make_job_latency_paths(Device& device, NumaNode& host);

/// Returns a channel for `Direction::round_trip`: the host verifies each batch after reading it back.
std::unique_ptr<StreamChannel> open_job_stream_channel(Device& device, NumaNode& host, Bytes batch_size,
                                                       Seconds timeout);

}  // namespace ferry
