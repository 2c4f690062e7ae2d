#pragma once

#include <functional>
#include <memory>
#include <span>

#include "core/machine.h"
#include "measure/sampling.h"

namespace ferry {

struct LatencySamplerConfig {
    Devices devices;                       ///< kept alive for `probe`, in case its thread is detached
    std::shared_ptr<DeviceHealth> health;  ///< marked unresponsive if a call of `probe` does not return
    std::shared_ptr<LatencyProbe> probe;
    std::shared_ptr<ThreadGroup> cpu;  ///< the CPU that sends the packets
    Bytes size;
    SamplingOptions sampling;
    Fault fault;  ///< `stall` does not reach the probe: the packet is withheld until `timeout`
    Seconds timeout;
};

/// Sends packets of new data one at a time, and times and verifies each. Returns the times in nanoseconds,
/// and passes each batch of them to `on_samples`. Throws Error, with the code `corrupt` for a wrong packet.
SampleAccumulator measure_latency_samples(const LatencySamplerConfig& config,
                                          const std::function<void(std::span<const double>)>& on_samples);

/// Returns the time that reading the clock adds to each sample.
Seconds measure_clock_overhead();

}  // namespace ferry
