#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "measure/case_runner.h"
#include "measure/stream_pipeline.h"

namespace ferry {

/// Converts the counters of one direction of one device to rates, and keeps a history of bounded size.
class RateTracker {
public:
    RateTracker(std::string device, Direction direction, Bytes block_size, CaseStatus open_status = {})
        : latest{.device = std::move(device), .direction = direction},
          block_size_(block_size),
          open_status_(std::move(open_status)) {}

    /// The sample for which `is_last` is true always enters the history.
    const StreamSnapshot& add_sample(Seconds time, const StreamPipelineState& state, bool is_last);
    /// Returns `ok` only if blocks were read, and every block written was verified.
    [[nodiscard]] CaseStatus evaluate_status() const;

    StreamSnapshot latest;
    std::optional<Bandwidth> min_rate;
    Bandwidth max_rate;
    std::vector<StreamSnapshot> history;  ///< evenly downsampled as it grows, and without bad blocks
    std::vector<BadBlock> bad_blocks;     ///< the first `max_bad_block_count`

private:
    struct CounterSample {
        Seconds time;
        std::uint64_t read_count;
    };

    Bytes block_size_;
    CaseStatus open_status_;
    std::uint32_t signature_ = StreamStatus::response_signature;
    std::deque<CounterSample> window_{CounterSample{{}, 0}};
    std::size_t sample_count_ = 0;
    std::size_t history_stride_ = 1;
};

/// Returns the tables `stream`, `bad_blocks` and `timeline`.
std::vector<Table> make_stream_tables(std::span<const RateTracker> trackers, const StreamOptions& options,
                                      std::size_t device_count);

}  // namespace ferry
