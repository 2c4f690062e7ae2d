#include "backends/card/profile.h"
#include "ferry/render.h"
#include "plan/parse.h"
#include "plan/sizes.h"
#include "platform/json.h"
#include "platform/kernel_parameters.h"
#include "support/errors.h"

namespace ferry::test {
namespace {

std::string encode_utf16(std::string_view ascii, bool is_little_endian) {
    std::string bytes = is_little_endian ? "\xFF\xFE" : "\xFE\xFF";
    for (const char character : ascii)
        bytes += is_little_endian ? std::string{character, '\0'} : std::string{'\0', character};
    return bytes;
}

std::string make_profile(const std::string& address_bits) {
    return R"({"name": "n", "ids": [], "longest": 4, "from_card": [{"interrupt": "msi"}], "address_bits": )" +
           address_bits + '}';
}

TEST(InputText, AcceptsIntegerWithDecimalPointInProfile) {
    EXPECT_EQ(card::parse_profile(make_profile("28.0")).address_bit_count, 28);
    EXPECT_THAT(capture_error_message([] { card::parse_profile(make_profile("28.5")); }),
                AllOf(StartsWith("address_bits: "), HasSubstr("integer")));
}

TEST(InputText, AcceptsUtf16PlansProfilesAndResults) {
    for (const bool is_little_endian : {true, false}) {
        const Plan plan =
            parse_plan(encode_utf16("# note\r\n-1 (C0->C0->C0 4 1.5 MiB)\r\n", is_little_endian), "p.cfg");
        EXPECT_EQ(plan.tests.at(0).transfers.at(0).bytes, 1536_KiB);
        EXPECT_EQ(card::parse_profile(encode_utf16(make_profile("28"), is_little_endian)).address_bit_count,
                  28);
        const std::string result = render_json({.command = "run", .tables = {{.id = "transfers"}}});
        EXPECT_EQ(render_json(read_report(encode_utf16(result, is_little_endian))), result);
    }
    EXPECT_THAT(capture_error_message([] { parse_plan(encode_utf16("1 1", true) + 'x', "p.cfg"); }),
                HasSubstr("p.cfg: invalid UTF-16 at byte 8"));
}

TEST(InputText, RejectsThousandsSeparatorInSizeList) {
    for (const char* text :
         {"4,096", "8,192", "65,536", "4,096,000", "4,5G", "1,024K", "4..16,384", "8,192..1M", "1M,32,768"})
        EXPECT_THAT(capture_error_message([&] { parse_sizes(text, 1); }), HasSubstr("is ambiguous")) << text;
    EXPECT_THAT(parse_sizes("128,256,512,4096", 1), ElementsAre(Bytes{128}, Bytes{256}, Bytes{512}, 4_KiB));
    EXPECT_THAT(parse_sizes("64,1K,1.5 MiB", 1), ElementsAre(Bytes{64}, 1_KiB, 1536_KiB));
    EXPECT_THAT(parse_sizes("8B,192B", 1), ElementsAre(Bytes{8}, Bytes{192}));
    EXPECT_THAT(parse_sizes("3..13", 1, Bytes{1}), ElementsAre(Bytes{3}, Bytes{6}, Bytes{12}, Bytes{13}));
}

TEST(JsonNodeTest, NamesPathOfInvalidValue) {
    const JsonNode root = JsonNode::parse_document(R"({"Steps": [{"value": 1}, {"valeu": "x"}]} // comment)");
    const std::vector<JsonNode> steps = root["steps"].get_items();
    EXPECT_EQ(steps.at(0)["value"].get_unsigned(), 1);
    EXPECT_THAT(capture_error_message([&] { (void)steps[0]["value"].get_string(); }),
                StartsWith("steps[0].value: expected a string"));
    EXPECT_THAT(capture_error_message([&] { steps.at(1).check_keys({"value"}); }),
                StartsWith("steps[1]: unexpected key 'valeu'"));
}

TEST(JsonNodeTest, DistinguishesTruncationFromOtherErrors) {
    for (const auto& [text, expected_prefix] : std::vector<std::pair<std::string, std::string>>{
             {R"({"a": [1, 2)", "truncated, or not valid JSON"},
             {R"({"a": "b)", "truncated, or not valid JSON"},
             {"{\n]", "not valid JSON: parse error at line 2"},
             {R"({"a": 1, "A": 2})", "duplicate key 'A'"},
             {std::string(20, '['), "the JSON is nested over 16 levels"}})
        EXPECT_THAT(capture_error_message([&] { JsonNode::parse_document(text); }),
                    StartsWith(expected_prefix));
}

TEST(KernelParameters, KeepsOnlyDataMovementParameters) {
    for (const auto& [command_line, expected] : std::vector<std::pair<std::string, std::string>>{
             {"root=UUID=1 iommu=pt ip=10.0.0.1 pci=noacs hugepages=4\n", "iommu=pt pci=noacs hugepages=4"},
             {"iommu.passthrough=1\tpassword=x intel-iommu=on", "iommu.passthrough=1 intel-iommu=on"},
             {R"(note="a pci=secret b" "pcie_aspm=off" iommu="pt")", "pcie_aspm=off iommu=pt"},
             {R"(pci="noacs password=x)", ""},
             {"pci_token=x my_iommu_key=x iommu=pt -- pci=init", "iommu=pt"}}) {
        EXPECT_EQ(filter_kernel_parameters(command_line), expected);
        EXPECT_EQ(filter_kernel_parameters(expected), expected);
    }
}

}  // namespace
}  // namespace ferry::test
