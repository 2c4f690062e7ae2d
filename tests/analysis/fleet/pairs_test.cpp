#include "analysis/fleet/pairs.h"

#include <functional>
#include <set>

#include "analysis/fleet/fleet_report.h"
#include "support/errors.h"
#include "support/property.h"
#include "synthetic_results.h"

namespace ferry::test {
namespace {

/// Returns the report of the hosts a to g, with a bandwidth result for each pair that `edit_result` may
/// change. Its second argument is the sender's name followed by the receiver's.
Report merge_pairs(const std::function<void(fleet::PairResult&, const std::string&)>& edit_result) {
    fleet::HostResults hosts;
    fleet::PairMeasurements pairs{1_MiB};
    const std::vector<std::string> names{"a", "b", "c", "d", "e", "f", "g"};
    for (const std::string& sender : names) {
        hosts.add_result(sender, make_host_result(sender, {50}));
        for (const std::string& receiver : names) {
            if (sender == receiver) continue;
            pairs.results.push_back({{}, 0, 1, sender, receiver, 2e10});
            edit_result(pairs.results.back(), sender + receiver);
        }
    }
    hosts.consolidate();
    fleet::attribute_pairs_to_hosts(pairs, hosts);
    Report report = fleet::make_fleet_report(hosts, {});
    fleet::add_pairs(pairs, std::array{fleet::CaseSelection{"--pairs", {0}}}, report);
    return report;
}

TEST(Pairs, SchedulesEveryTwoHostsOnceWithOnePartnerPerStep) {
    check_property([] {
        const int host_count = generate_in_range(2, 20);
        const int round_count = generate_in_range(1, 25);
        std::vector<std::vector<fleet::Step>> schedules;
        schedules.reserve(static_cast<std::size_t>(host_count));
        for (int host = 0; host < host_count; ++host)
            schedules.push_back(fleet::make_steps(host, host_count, {0}, round_count));
        std::set<std::pair<int, int>> pairs;
        for (int host = 0; const auto& steps : schedules) {
            RC_ASSERT(steps.size() == schedules[0].size());
            for (std::size_t i = 0; i < steps.size(); ++i) {
                const int to = steps[i].to.value_or(-1);
                if (to < 0) continue;
                RC_ASSERT(to != host &&
                          schedules.at(static_cast<std::size_t>(to))[i].from.value_or(-1) == host);
                RC_ASSERT(pairs.emplace(host, to).second);
            }
            ++host;
        }
        if (round_count >= host_count)
            RC_ASSERT(std::ssize(pairs) == std::int64_t{host_count} * (host_count - 1));
    });
}

TEST(Pairs, ReportsASlowHostAndWarnsOfASlowPair) {
    const Report report = merge_pairs([](fleet::PairResult& result, const std::string& hosts) {
        if (hosts.contains('c') || hosts == "ab") result.value = 1e9;
    });
    EXPECT_EQ(list_bad_hosts(report), "c\n");
    EXPECT_EQ(get_evidence(report, "slow-pair", Severity::warn),
              "1 pair of good hosts below half the median, such as a to b\n");
}

TEST(Pairs, ListsBothEndsOfAnUnattributedFailureAsNeitherGoodNorBad) {
    const Report report = merge_pairs([](fleet::PairResult& result, const std::string& hosts) {
        if (hosts.starts_with('c') || hosts == "ab") result.status = Status::corrupt;
    });
    EXPECT_EQ(list_bad_hosts(report), "c\n");
    EXPECT_EQ(list_good_hosts(report), "d\ne\nf\ng\n");
    EXPECT_THAT(get_evidence(report, "failed-pair", Severity::fail), HasSubstr("from a to b"));
}

TEST(Pairs, WarnsOfTransfersThatDidNotRun) {
    const Report report = merge_pairs([](fleet::PairResult& result, const std::string& hosts) {
        if (hosts == "ab" || hosts.ends_with('g')) result.status = Status::skipped;
    });
    EXPECT_EQ(report.verdict(), Verdict::warn);
    EXPECT_THAT(get_evidence(report, "pairs-skipped", Severity::warn), HasSubstr("7 of 42 transfers"));
    EXPECT_EQ(list_good_hosts(report), "a\nb\nc\nd\ne\nf\n");
}

}  // namespace
}  // namespace ferry::test
