#include <map>

#include "qemu/guest.h"

namespace ferry::test {
namespace {

std::map<std::string, Json> index_by_address(const Json& rows) {
    std::map<std::string, Json> rows_by_address;
    for (const Json& row : rows) rows_by_address[row.value("address", "")] = row;
    return rows_by_address;
}

TEST(Sysfs, ReadsSwitchNumaNodesSlowLinkAndIommu) {
    const Json result = run_for_result("topo");
    EXPECT_THAT(result["summary"].get<std::string>(), StartsWith("2 NUMA nodes"));
    auto rows = index_by_address(result["tables"][0]["rows"]);
    EXPECT_EQ(rows["0000:80:00.0"]["parent"], "node 1");
    EXPECT_EQ(rows["0000:80:00.0"]["link_best"], "PCIe Gen3 x4");
    EXPECT_EQ(rows["0000:81:00.0"]["kind"], "switch");
    EXPECT_EQ(rows["0000:81:00.0"]["link_now"], "PCIe Gen1 x1");
    EXPECT_EQ(rows["0000:82:00.0"]["link_best"], "unknown");
    EXPECT_EQ(rows["0000:83:00.0"]["cpus"], "1");
    EXPECT_EQ(rows["0000:83:00.0"]["iommu"], "translating");
    EXPECT_EQ(rows["0000:01:00.0"]["link_now"], "PCIe Gen4 x16");
    EXPECT_EQ(rows["0000:01:00.0"]["driver"], "vfio-pci");
}

TEST(Sysfs, DoctorReportsOkForLiveAndSavedSysroot) {
    const Json live = run_for_result("doctor --save /tmp/copy");
    const Json saved = run_for_result("doctor --sysroot /tmp/copy");
    EXPECT_EQ(live["verdict"], "ok");
    EXPECT_EQ(live["findings"][0]["id"], "virtual-topology");
    EXPECT_EQ(live["findings"], saved["findings"]);
    EXPECT_EQ(live["tables"], saved["tables"]);
    EXPECT_THAT(live["tables"].dump(), Not(HasSubstr("needs root")));
    EXPECT_THAT(run_shell("su user -c '/ferry/ferry doctor'").standard_output,
                AllOf(HasSubstr("needs root"), HasSubstr("[memlock]")));
    EXPECT_THAT(run_shell("taskset 1 ferry doctor").standard_output, HasSubstr("--cpunodebind=1"));
}

TEST(Sysfs, PredictsRemoteMemoryRatioFromNumaDistance) {
    EXPECT_EQ(run_for_rows("effects remote-memory")[1]["predicted_ratio"], 2.0);
}

TEST(PlainMachine, ReportsIommuOff) {
    EXPECT_EQ(index_by_address(run_for_rows("doctor"))["0000:83:00.0"]["iommu"], "off");
}

}  // namespace
}  // namespace ferry::test
