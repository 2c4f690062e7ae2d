#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "analysis/fleet/ranks.h"
#include "commands/mpi/pair_benchmark.h"

template <typename T>
struct nlohmann::adl_serializer<std::optional<T>> {
    static void to_json(json& node, const std::optional<T>& value) { node = value ? json(*value) : json(); }
    static void from_json(const json& node, std::optional<T>& value) {
        if (!node.is_null()) value = node.get<T>();
    }
};

template <>
struct nlohmann::adl_serializer<ferry::Seconds> {
    static void to_json(json& node, ferry::Seconds time) { node = time.count(); }
    static void from_json(const json& node, ferry::Seconds& time) {
        time = ferry::Seconds{node.get<double>()};
    }
};

namespace ferry::fleet {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankInfo, host, has_name_override, boot_id, visible_devices)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Step, case_index, round, to, from)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PairSchedule, steps, parent, children, sample_count, sample_timeout,
                                   total_timeout)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PairResult, status, reason, skip_cause, case_index, round, value,
                                   relative_mad, sample_count)
}  // namespace ferry::fleet

/// The messages between the coordinator and the other ranks.
namespace ferry::cli {

inline constexpr int root_rank = 0;

struct RankRequest {
    /// Identifies the phase, and is the tag of the response. `Tag::request` asks the rank to exit.
    fleet::Tag phase = fleet::Tag::request;

    std::string host{};
    std::string run_id{};
    int rank = root_rank;
    Seconds timeout{};
    bool has_predecessor = false;    ///< a rank on the same host that measures first
    std::optional<int> successor{};  ///< the rank that waits for this one
    std::string plan{};
    std::string plan_source{};  ///< empty for `check`

    Bytes pair_size{};
    fleet::PairSchedule schedule{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankRequest, phase, host, run_id, rank, timeout, has_predecessor,
                                   successor, plan, plan_source, pair_size.count, schedule)

/// If the status is `ok`, the member that belongs to the request's phase is set.
struct RankResponse : CaseStatus {
    std::string report_json{};
    bool uses_gpu_memory = false;
    std::vector<fleet::PairResult> pair_results{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankResponse, status, reason, skip_cause, report_json, uses_gpu_memory,
                                   pair_results)

/// CBOR embeds a JSON result without escaping or parsing it.
std::string serialize_message(const auto& message) {
    std::string bytes;
    nlohmann::json::to_cbor(message, bytes);
    return bytes;
}

/// Throws Error if `bytes` is not a serialized `Message`.
template <typename Message>
Message parse_message(const std::string& bytes) try {
    return nlohmann::json::from_cbor(bytes).get<Message>();
} catch (const nlohmann::json::exception& exception) {
    throw Error(ErrorCode::failed, std::string("invalid message between ranks: ") + exception.what(),
                "run the same version of ferry-fleet on all hosts");
}

}  // namespace ferry::cli
