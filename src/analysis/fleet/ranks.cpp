#include "analysis/fleet/ranks.h"

#include <fmt/format.h>

#include <set>

#include "analysis/fleet/host_lists.h"
#include "core/strings.h"

namespace ferry::fleet {

RankAssignment assign_ranks(const std::map<int, RankInfo>& ranks) {
    std::map<std::string, std::map<std::string, int>> first_ranks;  // by host name and boot ID
    for (const auto& [rank, info] : ranks) first_ranks[info.host].try_emplace(info.boot_id, rank);

    RankAssignment assignment;
    std::set<std::pair<std::string, std::string>> device_sets;
    std::vector<std::string> idle_ranks;
    bool is_override_shared = false;
    for (const auto& [rank, info] : ranks) {
        // An ambiguous name gets a suffix, which also keeps it out of the host lists.
        const auto& machines = first_ranks[info.host];
        const std::string host = machines.size() == 1
                                     ? info.host
                                     : fmt::format("{} (rank {})", info.host, machines.at(info.boot_id));
        if (device_sets.emplace(host, info.visible_devices).second) {
            assignment.measuring_ranks.emplace(rank, host);
        } else {
            idle_ranks.push_back(fmt::format("rank {} on {}", rank, host));
            is_override_shared |= info.has_name_override;
        }
    }
    for (const auto& [host, machines] : first_ranks) {
        if (machines.size() == 1) continue;
        assignment.findings.push_back({"duplicate-host-name", Severity::fail, "fleet",
                                       fmt::format("{} machines are named {}", machines.size(), quote(host)),
                                       "unset FERRY_HOST, or give it a different value on each machine"});
    }
    assignment.idle_rank_count = idle_ranks.size();
    if (!idle_ranks.empty()) {
        assignment.findings.push_back(
            {"idle-ranks", is_override_shared ? Severity::warn : Severity::info, "fleet",
             fmt::format("{} did not measure, because a lower rank has the same {} and GPUs: {}",
                         format_count(idle_ranks.size(), "rank"), is_override_shared ? "FERRY_HOST" : "host",
                         abbreviate_names(idle_ranks)),
             "start one rank per host, as with mpirun --map-by ppr:1:node"});
    }
    return assignment;
}

}  // namespace ferry::fleet
