#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "core/machine.h"
#include "ferry/options/measurement.h"
#include "ferry/options/stream.h"

namespace ferry {

/// The number of bad blocks whose details are kept.
inline constexpr std::size_t max_bad_block_count = 100;

struct StreamPipelineState {
    StreamCounters counters{};
    std::uint32_t signature = StreamStatus::response_signature;  ///< the first wrong one, if any
    std::vector<BadBlock> bad_blocks{};  ///< the first ones since the previous `read_state`
    std::optional<Error> error{};
};

struct StreamPipelineConfig {
    Devices devices{};  ///< kept alive for the channels, in case a thread is detached
    StreamConfig stream{};
    std::size_t thread_count = 1;
    bool uses_streaming_stores = false;
    bool reads_status_each_batch = true;  ///< otherwise every 32nd batch of a channel
    Fault fault = Fault::none;
    Seconds timeout{};
};

/// One direction of a stream: threads that each keep their channels supplied with batches of blocks.
class StreamPipeline : NonCopyable {
public:
    /// Opens the channels, but starts no thread. Throws Error.
    StreamPipeline(const StreamPipelineConfig& config, Device& device, NumaNode& host);
    ~StreamPipeline();

    /// Returns the configured direction, or `round_trip` for a device without channels of its own.
    [[nodiscard]] Direction get_direction() const;
    void start();
    /// Batches in flight are still completed and counted.
    void stop();
    /// Call this at least every 100 ms. It detaches a thread whose driver call exceeds the timeout.
    bool has_ended();
    StreamPipelineState read_state();

private:
    struct SharedState;
    class StreamWorker;
    struct WorkerThread;

    std::shared_ptr<SharedState> shared_;
    std::list<WorkerThread> threads_;
};

}  // namespace ferry
