#include "plan/parse.h"

#include <fmt/format.h>

#include "plan/format.h"
#include "support/errors.h"
#include "support/property.h"

namespace ferry::test {
namespace {

std::string normalize_plan(const std::string& text) {
    std::string lines;
    for (const Test& test : parse_plan(text, "p.cfg").tests)
        lines += (lines.empty() ? "" : "\n") + to_string(test);
    return lines;
}

std::string get_parse_error(const std::string& text) {
    return capture_error_message([&] { parse_plan(text, "p.cfg"); });
}

TEST(Parse, AcceptsSimpleAndAdvancedSyntax) {
    EXPECT_EQ(normalize_plan("2 6 (U1->D2.3->G4) (N0->G1->F0M1)"),
              "-2 (U1->D2.3->G4 6 0) (N0->G1->F0M1 6 0)");
    EXPECT_EQ(normalize_plan("-2 (B0C1->C1->N7 3 12k) (G0->G0->G1 5 0)"),
              "-2 (B0C1->C1->N0 3 12288) (G0->G0->G1 5 0)");
}

TEST(Parse, IgnoresLineEndingsByteOrderMarksCaseAndComments) {
    const std::string clean = normalize_plan("1 3 (C0->C1->U1)\n-1 (G0->D0->C0 1 2M)\n");
    for (const char* text :
         {"1 3 (C0->C1->U1)\r\n-1 (G0->D0->C0 1 2M)\r\n", "1 3 (C0->C1->U1)\r-1 (G0->D0->C0 1 2M)",
          "\xEF\xBB\xBF"
          "1 3 c0 c1 u1\n\n \t\n\t-1\tg0\td0\tc0\t1\t2m",
          "# caf\xC3\xA9\n1 3 ( C0 -> C1 -> H1 ) # 2 2\n## note\n -1 (G00->D0->C0 1 2048K)"}) {
        EXPECT_EQ(normalize_plan(text), clean) << text;
    }
}

TEST(Parse, ReportsLocationAndCauseOfErrors) {
    struct Case {
        const char* line;
        const char* location;
        const char* cause;
    };
    for (const Case& bad :
         std::initializer_list<Case>{{"(G0->G0->G0)", ":2:2:", "expected the transfer count"},
                                     {"2 (G0->G0->G0)", ":2:4:", "expected the worker count"},
                                     {"0 1 C0 C0 C0", ":2:1:", "count is zero"},
                                     {"1025 1 C0 C0 C0", ":2:1:", "expected 1 to 1024"},
                                     {"1 0 U0 C0 U0", ":2:3:", "zero workers"},
                                     {"1 -3 U0 C0 U0", ":2:3:", "out of range"},
                                     {"3 1 U0 C0 U0", ":2:13:", "the line has 1 transfer"},
                                     {"1 1 U0 C0 U0 U0 C0 U0", ":2:14:", "follows the last transfer"},
                                     {"1 1 (U0->C0", ":2:12:", "ends before the destinations"},
                                     {"1 1 U0Z1 C0 U0", ":2:7:", "expected a memory letter"},
                                     {"1 1 U0 M0 U0", ":2:8:", "expected an engine letter"},
                                     {"1 1 GO C0 U0", ":2:6:", "letter O"},
                                     {"1 1 U0,C0,U0", ":2:7:", "not a separator"},
                                     {"1 1 N0 G0 N1", ":2:8:", "neither source nor destination"},
                                     {"1 1 G0 D0 G0G1", ":2:8:", "one source to one destination"},
                                     {"1 1 G0 D0.40 G1", ":2:8:", "expected 0 to 31"},
                                     {"1 1 G99999999999999999999 G0 G0", ":2:6:", "too large"},
                                     {"-1 U0 C0 U0 1 4098", ":2:15:", "use 4100"},
                                     {"-1 U0 C0 U0 1 99999999999G", ":2:15:", "too large"},
                                     {"-1 U0 C0 U0 1 -8", ":2:15:", "negative"},
                                     {"1 1 U0\xE2\x86\x92"
                                      "C0 U0",
                                      ":2:7:", "not printable ASCII"}}) {
        EXPECT_THAT(get_parse_error(std::string("# first\n") + bad.line),
                    AllOf(StartsWith(std::string("p.cfg") + bad.location), HasSubstr(bad.cause)));
    }
}

TEST(Parse, LimitsSourcesToSixteen) {
    std::string sixteen;
    for (int i = 0; i < 16; ++i) sixteen += "U0";
    EXPECT_EQ(parse_plan("1 1 " + sixteen + " C0 U0", "").tests[0].transfers[0].sources.size(), 16);
    EXPECT_THAT(get_parse_error("1 1 U0" + sixteen + " C0 U0"),
                HasSubstr("p.cfg:1:37: the transfer has too many sources; the limit is 16"));
}

TEST(Parse, RejectsEmptyAndBinaryInput) {
    EXPECT_THAT(get_parse_error("# nothing\n\n"), HasSubstr("has no test"));
    EXPECT_THAT(get_parse_error(std::string("1\0 \0", 4)), HasSubstr("UTF-16"));
}

Transfer generate_transfer() {
    const auto generate_memories = [](std::size_t min_count, std::size_t max_count) {
        std::vector<Memory> list(generate_in_range(min_count, max_count));
        for (Memory& memory : list)
            memory = {static_cast<MemoryKind>(generate_in_range(0, 6)), generate_in_range(0, 200)};
        return list;
    };
    Transfer transfer{.engine = {static_cast<EngineKind>(generate_in_range(0, 2)), generate_in_range(0, 200)},
                      .workers = generate_in_range(1, max_workers),
                      .bytes = word_size * generate_in_range<std::uint64_t>(0, words_in(max_size))};
    const bool is_dma = transfer.engine.kind == EngineKind::dma;
    transfer.sources = is_dma ? generate_memories(1, 1) : generate_memories(0, 16);
    transfer.destinations =
        is_dma ? generate_memories(1, 1) : generate_memories(transfer.sources.empty() ? 1 : 0, 16);
    if (is_dma && *rc::gen::arbitrary<bool>()) transfer.engine.queue = generate_in_range(0, max_dma_queue);
    return transfer;
}

Test generate_test() {
    Test test;
    for (int remaining = generate_in_range(1, 5); remaining > 0; --remaining)
        test.transfers.push_back(generate_transfer());
    return test;
}

TEST(Parse, RoundTripsFormattedTestsWithAnyCaseOrSeparator) {
    check_property([] {
        const ferry::Test test = generate_test();
        std::string line = to_string(test);
        const bool is_bare = *rc::gen::arbitrary<bool>();
        for (std::size_t i = 1; i < line.size(); ++i) {
            if (is_bare && std::string_view("()->").contains(line[i])) line[i] = '\t';
            if (i % 3 == 0) line[i] = static_cast<char>(std::tolower(line[i]));
        }
        RC_ASSERT((parse_plan(line, "").tests.at(0).transfers == test.transfers));
    });
}

TEST(Parse, AcceptsMutatedLinesOrReportsErrorLocation) {
    check_property([] {
        std::string line = to_string(generate_test());
        for (int edit_count = generate_in_range(1, 4); edit_count > 0; --edit_count) {
            line[generate_in_range<std::size_t>(0, line.size() - 1)] =
                *rc::gen::elementOf(std::string("019CGDNK .-()*[],x\xff"));
        }
        const std::string message = get_parse_error(line);
        RC_ASSERT((message == "(nothing was thrown)" || message.starts_with("p.cfg:1:")));
    });
}

}  // namespace
}  // namespace ferry::test
