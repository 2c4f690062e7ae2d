#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "ferry/options/engine.h"
#include "ferry/units.h"

namespace ferry {

enum class VerifyMode : std::uint8_t {
    each,  ///< verify every pass, including warm-up, or an equal number of untimed passes
    once,  ///< poison before the first sample and verify after the last
    off,
};

/// A fault injected into the first transfer of each test, to show that it is detected.
enum class Fault : std::uint8_t { none, flip, drop, stall };

/// Values that are not set are chosen by measurement.
struct SamplingOptions {
    std::optional<int> sample_count{};
    std::optional<Seconds> duration{};  ///< sample for this long, even if the median is stable earlier
    std::optional<int> pass_count{};    ///< repetitions of the transfer in one sample
    int warmup_count = 0;               ///< minimum number of untimed rounds
    Seconds budget{0.1};                ///< maximum time to wait for a stable median
};

/// The worker counts that are tried for GPU kernels whose `workers` is zero.
struct WorkerCountRange {
    int min = 1;
    std::optional<int> max{};  ///< default: the SMs that the test's other transfers leave free
};

struct MeasurementOptions {
    SamplingOptions sampling{};
    EngineOptions engine{};
    Bytes offset{};  ///< of every buffer from a page boundary
    VerifyMode verify = VerifyMode::each;
    WorkerCountRange worker_count_range{};
    std::vector<std::uint32_t> fill_words{};  ///< repeated in all sources; empty for pseudo-random data
    bool keeps_processors = false;            ///< record the processors of every sample, not only the last
};

/// Called before each case.
using ProgressCallback =
    std::function<void(std::size_t done_count, std::size_t total_count, const std::string& next_name)>;

/// Controls one call of a command.
struct RunContext {
    std::stop_token stop_token{};  ///< a stop request ends the call with the finished rows
    ProgressCallback on_progress{};
    Seconds timeout{30};  ///< for one sample
    Fault fault = Fault::none;
    bool dry_run = false;
};

}  // namespace ferry
