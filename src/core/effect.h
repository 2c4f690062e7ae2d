#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ferry/units.h"

// Device code includes this header, so it keeps to C++20.
namespace ferry {

/// See `effect_catalog`.
enum class EffectId : std::uint8_t {
    // clang-format off
    bank_conflicts, coalescing, occupancy, gpu_caches, tlb_reach, atomics, divergence, transfer_size,
    host_memory, overlap, cpu_caches, stride, false_sharing, streaming_stores, remote_memory,
    // clang-format on
};

/// Returns the seconds for one unit of work at `value` of the parameter. Throws Error if the result is wrong.
using CostFunction = std::function<double(double value)>;
/// Returns the predicted cost at `value` relative to the baseline, if the model has one.
using PredictionFunction = std::function<std::optional<double>(double value, const CostFunction& measured)>;

struct Series {
    std::string name;
    std::vector<double> values;
    CostFunction cost;
    PredictionFunction predict;
    bool has_own_baseline = false;  ///< the baseline is `values[0]`, instead of that of the first series
};

struct Parameter {
    std::string name;
    double min_value = 0;
    double max_value = 0;
    bool is_size = false;
    bool is_power_of_two = false;
};

/// One hardware effect, ready to be measured. Its functions own the memory that they use.
struct Experiment {
    Parameter parameter;
    std::vector<Series> series;
    std::string mechanism;
    std::string mitigation;
    std::string caveat;  ///< why a point may miss its prediction
    /// Returns a note that is derived from the costs of the first series.
    std::function<std::string(const CostFunction& measured)> make_note{};
};

/// The statistics and expectations that an experiment needs, which back ends do not compute.
struct EffectContext {
    /// Calls `run_once` several times, with no warm-up, and returns the median of its results in seconds.
    std::function<double(const std::function<Seconds()>& run_once)> measure_median;
    double link_rate = 0;  ///< the expected DMA bytes per second to the host; 0 if unknown
};

struct Effect {
    EffectId id;
    /// Throws Error, with the code `unavailable` if this machine cannot reproduce the effect.
    std::function<Experiment(const EffectContext& context)> make_experiment;
};

/// Returns `first`, `first * factor` and so on, up to `last`.
inline std::vector<double> make_geometric_sequence(double first, double last, double factor = 2) {
    std::vector<double> values{first};
    while (values.back() * factor <= last) values.push_back(values.back() * factor);
    return values;
}

inline PredictionFunction make_constant_prediction(std::optional<double> ratio) {
    return [ratio](double /*value*/, const CostFunction& /*measured*/) { return ratio; };
}

/// Predicts that all of `working_sets` in one cache level cost the same as the first in that level.
PredictionFunction make_cache_level_prediction(std::vector<double> working_sets,
                                               std::vector<double> cache_sizes);

/// Throws Error with the code `corrupt` unless `actual` equals `expected`.
void verify_result(unsigned long long actual, unsigned long long expected);

}  // namespace ferry
