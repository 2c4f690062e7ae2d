#include "ferry/units.h"

#include "core/enum_names.h"
#include "core/link.h"
#include "core/strings.h"
#include "support/errors.h"

namespace ferry::test {
namespace {

TEST(Units, ParsesSizeSuffixesAsPowersOf1024) {
    EXPECT_EQ(parse_size("4096"), 4_KiB);
    EXPECT_EQ(parse_size("64k"), 64_KiB);
    EXPECT_EQ(parse_size("3MiB"), Bytes{3145728});
    EXPECT_EQ(parse_size("2G"), Bytes{2147483648});
}

TEST(Units, ParsesFractionalAndExponentSizes) {
    EXPECT_EQ(parse_size("1.5G"), 1536_MiB);
    EXPECT_EQ(parse_size("1 GiB"), 1_GiB);
    EXPECT_EQ(parse_size("64Mi"), 64_MiB);
    EXPECT_EQ(parse_size("1e6"), Bytes{1'000'000});
    EXPECT_EQ(parse_size("1.1e6"), Bytes{1'100'000});
    EXPECT_EQ(parse_size("1.1K"), Bytes{1124});
}

TEST(Units, NamesCauseOfInvalidSize) {
    for (const auto& [text, expected_message] : {std::pair{"64MB", "1000 or 1024"},
                                                 {"64 MB", "write 64MiB for powers of 1024, or 64e6"},
                                                 {"1.5", "not an integer number of bytes"},
                                                 {"4.000", "not an integer number of bytes"},
                                                 {"0.001K", "not an integer number of bytes"},
                                                 {"4,096", "ambiguous"},
                                                 {"nan", "not a number"},
                                                 {"1e999", "too large"},
                                                 {"-4", "negative"},
                                                 {"8Q", "unknown suffix"},
                                                 {"", "not a number"},
                                                 {"17179869184G", "too large"},
                                                 {"99999999999999999999999", "too large"}}) {
        EXPECT_THAT(capture_error_message([text = text] { parse_size(text); }), HasSubstr(expected_message))
            << text;
    }
}

TEST(Units, ParsesDurationsAndRejectsInvalidOnes) {
    EXPECT_EQ(parse_duration("250ms"), Seconds{0.25});
    EXPECT_EQ(parse_duration("2"), Seconds{2});
    EXPECT_EQ(parse_duration("1.5m"), Seconds{90});
    for (const auto& [text, seconds] : {std::pair{"2d", 172'800},
                                        {"1h30m", 5400},
                                        {"1H 30M", 5400},
                                        {"30 s", 30},
                                        {"10 minutes", 600},
                                        {"00:10:00", 600},
                                        {"48:00:01", 172'801},
                                        {"1-00:00:00", 86'400},
                                        {"1-12", 129'600}})
        EXPECT_EQ(parse_duration(text), Seconds(seconds)) << text;
    for (const char* text : {"1M", "10:00"})
        EXPECT_THAT(capture_error_message([&] { parse_duration(text); }), HasSubstr("is ambiguous")) << text;
    for (const char* text : {"0", "1h30", "30m1h", "00:61:00", "1:2:3:4", "1--2", "-1", "1 2", "-1s", "nan",
                             "inf", "3 weeks", "", "9000h"}) {
        EXPECT_THAT(capture_error_message([&] { parse_duration(text); }), HasSubstr("is not a duration"))
            << text;
    }
}

TEST(Units, FormatsValuesWithUnits) {
    EXPECT_EQ(to_string(256_MiB), "256 MiB");
    EXPECT_EQ(to_string(Bytes{4100}), "4100 B");
    EXPECT_EQ(to_string(Seconds{0.0025}), "2.5 ms");
    EXPECT_EQ(to_string(Bandwidth{5.54e10}), "55.4 GB/s");
}

TEST(Strings, SuggestsNearestNameOrListsAll) {
    const std::vector<std::string> valid_names{"check", "run"};
    EXPECT_EQ(suggest_name("chekc", valid_names), "did you mean check?");
    EXPECT_EQ(suggest_name("zzzzzz", valid_names), "choose from check, run");
    EXPECT_EQ(find_name_index("RUN", valid_names, "command"), 1);
}

TEST(Strings, EscapesControlCharactersAndMalformedUtf8) {
    EXPECT_EQ(quote("a\x1b[2J"), "'a\\x1b[2J'");
    EXPECT_EQ(escape_control_characters("\u009B|\x9B|\xE2"), R"(\xc2\x9b|\x9b|\xe2)");
    EXPECT_EQ(escape_control_characters("µs ━ Û"), "µs ━ Û");
}

TEST(EnumNames, ConvertsBetweenValuesAndNames) {
    enum class Mode : std::uint8_t { fast, slow };
    constexpr auto names = make_enum_names<Mode>({{Mode::slow, "slow"}, {Mode::fast, "fast"}});
    EXPECT_EQ(names.get_name(Mode::fast), "fast");
    EXPECT_EQ(names.find_value("slow"), Mode::slow);
    EXPECT_EQ(names.find_value("SLOW"), std::nullopt);
    EXPECT_EQ(names.parse_value("SLOW", "mode"), Mode::slow);
    EXPECT_EQ(capture_error_message([&] { (void)names.parse_value("fats", "mode"); }),
              "there is no mode 'fats'; did you mean fast?");
}

TEST(Link, ComputesPcieLineRates) {
    EXPECT_NEAR(get_line_rate({2, 16}).gigabytes(), 8.0, 0.01);
    EXPECT_NEAR(get_line_rate({3, 16}).gigabytes(), 15.75, 0.01);
    EXPECT_NEAR(get_line_rate({5, 16}).gigabytes(), 63.02, 0.01);
}

}  // namespace
}  // namespace ferry::test
