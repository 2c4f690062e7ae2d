#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "analysis/fleet/host_results.h"

/// The schedule of transfers between hosts, and the evaluation of their results.
namespace ferry::fleet {

enum class TrafficPattern : std::uint8_t {
    unidirectional,
    bidirectional,
    bisection,  ///< of n hosts, host i sends to host i + n/2 (mod n), all at once
    latency,
    kernel,  ///< needs a kernel that accesses another host's memory, which MPI does not provide
};

struct PairCase {
    std::string_view name;
    TrafficPattern pattern;
    bool needs_gpu = false;

    [[nodiscard]] bool is_latency() const { return pattern == TrafficPattern::latency; }
};

/// The cases of --pairs, then nvbandwidth's multi-node cases.
extern const std::vector<PairCase> pair_cases;

/// One --pairs or --case option.
struct CaseSelection {
    std::string option;
    std::vector<std::size_t> case_indices;
};

/// What one host does while all hosts are at the same step. Hosts count from 0.
struct Step {
    std::size_t case_index;
    int round;
    std::optional<int> to{};
    std::optional<int> from{};

    bool operator==(const Step&) const = default;
};

/// No host has two partners in one direction. With enough rounds, every two hosts are paired once per case.
std::vector<Step> make_steps(int host, int host_count, const std::vector<std::size_t>& case_indices,
                             int max_round_count);

/// One direction between two hosts, as the receiver measured it.
struct PairResult : CaseStatus {
    std::size_t case_index = 0;
    int round = 0;
    std::string sender{};  ///< empty if the whole case was waived
    std::string receiver{};
    double value = 0;  ///< the median, in bytes per second or, for latency, in seconds
    double relative_mad = 0;
    std::size_t sample_count = 0;

    [[nodiscard]] const PairCase& get_case() const { return pair_cases.at(case_index); }
    [[nodiscard]] bool is_waived() const { return sender.empty(); }
};

struct PairMeasurements {
    Bytes size;
    bool uses_gpu_memory = false;
    std::vector<PairResult> results{};
};

/// Adds the medians of its pairs to each host of `fleet`, and a failure if most of them failed.
void attribute_pairs_to_hosts(const PairMeasurements& pairs, HostResults& fleet);
/// Adds the table of `pairs` to `fleet_report`, with findings for slow pairs and for unmeasured selections.
void add_pairs(const PairMeasurements& pairs, std::span<const CaseSelection> selections,
               Report& fleet_report);

}  // namespace ferry::fleet
