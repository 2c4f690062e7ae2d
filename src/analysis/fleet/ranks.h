#pragma once

#include <map>
#include <string>
#include <vector>

#include "ferry/report.h"

/// Decides which MPI ranks measure, and under which host name.
namespace ferry::fleet {

struct RankInfo {
    std::string host;
    bool has_name_override = false;  ///< whether `host` comes from FERRY_HOST
    std::string boot_id{};           ///< equal for ranks on one machine, also in different containers
    std::string visible_devices{};   ///< equal for ranks that see the same accelerators
};

struct RankAssignment {
    std::map<int, std::string> measuring_ranks;  ///< the host name of each
    std::size_t idle_rank_count = 0;
    std::vector<Finding> findings;
};

/// Selects the lowest rank for each set of visible devices on each machine.
RankAssignment assign_ranks(const std::map<int, RankInfo>& ranks);

}  // namespace ferry::fleet
