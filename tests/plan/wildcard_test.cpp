#include "plan/format.h"
#include "plan/parse.h"
#include "support/errors.h"
#include "support/machines.h"

namespace ferry::test {
namespace {

std::string expand_routes(const std::string& line, const char* machine = "node2") {
    std::string routes;
    const Plan plan = make_plan(make_simulated_machine(machine), line);
    for (const Transfer& transfer : plan.tests.at(0).transfers) routes += format_route(transfer) + ' ';
    return routes;
}

TEST(Wildcards, ExpandsToEveryCombination) {
    EXPECT_EQ(expand_routes("1 1 G* G0 G*"), "G0->G0->G0 G0->G0->G1 G1->G0->G0 G1->G0->G1 ");
    EXPECT_EQ(expand_routes("2 1 (C0->D0.[1,3..4]->G1) (N->G*->H0)"),
              "C0->D0.1->G1 C0->D0.3->G1 C0->D0.4->G1 N0->G0->U0 N0->G1->U0 ");
    EXPECT_EQ(expand_routes("1 1 R0P[0,7]G2 R0G2 N", "node8"), "C0G2->G2->N0 C1G2->G2->N0 ");
}

TEST(Wildcards, RejectsInvalidListsAndUnsupportedHardware) {
    for (const auto& [line, cause] : std::vector<std::pair<const char*, const char*>>{
             {"1 1 G[0,9] G0 N0", "plan:1:5: G9 names GPU 9"},
             {"1 1 G[3..1] G0 N0", "3..1 is descending"},
             {"1 1 G[0, 1] G0 N0", "is missing"},
             {"1 1 G[0 G0 N0", "is not closed"},
             {"1 1 G[0..9999] G0 N0", "more than 1024 transfers"},
             {"1 1 G*G*G*G*G*G*G*G*G*G*G*G*G*G*G*G* G* G*G*G*G*G*G*", "more than 1024 transfers"},
             {"1 1 G0 I0.1 G1", "NIC executor"},
             {"1 1 G0 N0.1 G1", "NIC executor"},
             {"1 1 G0 F0 G1", "storage executor"},
             {"1 1 S0 G0 G1", "storage memory"},
             {"1 1 R1G0 G0 G1", "another host's rank"}}) {
        EXPECT_THAT(capture_error_message([text = line] { expand_routes(text, "node8"); }), HasSubstr(cause))
            << line;
    }
}

TEST(Parse, ReportsIgnoredLinesAndTokens) {
    std::vector<std::string> ignored;
    const Plan plan = parse_plan("## hi\nprose\n0 1 C0 C0 C0\n1 1 C0 C0 C0 C0 C0 C0\n", "p",
                                 [&](const Error& error) { ignored.emplace_back(error.what()); });
    EXPECT_THAT(ignored, ElementsAre(StartsWith("p:2:1:"), StartsWith("p:3:1:"), StartsWith("p:4:14:")));
    EXPECT_EQ(plan.tests.size(), 1);
    EXPECT_EQ(plan.remarks.at(0).text, "## hi");
}

}  // namespace
}  // namespace ferry::test
