#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "platform/bus_gpus.h"
#include "platform/files.h"
#include "platform/pci.h"
#include "platform/sigbus_guard.h"
#include "platform/system.h"
#include "support/errors.h"
#include "support/temporary_directory.h"

namespace ferry::test {
namespace {

namespace fs = std::filesystem;

TEST(Files, PreservesLinksAndModeWithoutTemporaryFile) {
    const TemporaryDirectory directory;
    const Path target_file = directory.write_file("real", "old");
    fs::permissions(target_file, fs::perms::owner_read | fs::perms::owner_write);
    fs::create_symlink("real", directory.get_path() / "link");
    write_file_atomically(directory.get_path() / "link", "new");
    EXPECT_EQ(directory.read_file("real"), "new");
    EXPECT_TRUE(fs::is_symlink(directory.get_path() / "link"));
    EXPECT_EQ(fs::status(target_file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
    EXPECT_EQ(std::distance(fs::directory_iterator(directory.get_path()), {}), 2);
}

TEST(Files, ReportsFullDevice) {
    EXPECT_THAT(capture_error_message([] { write_file_atomically("/dev/full", "x"); }),
                HasSubstr("No space left"));
}

TEST(Files, FindsUnusedPathBesideExistingFiles) {
    const TemporaryDirectory directory;
    EXPECT_EQ(find_unused_path(directory.get_path() / "r.json", "bad").filename(), "r.json");
    directory.write_file("r.json", "1");
    directory.write_file("r.bad.json", "2");
    EXPECT_EQ(find_unused_path(directory.get_path() / "r.json", "bad").filename(), "r.bad-2.json");
}

TEST(Files, RejectsUnboundedInput) {
    EXPECT_THAT(capture_error_message([] { read_input_file("/dev/zero", 1_MiB); }), HasSubstr("too large"));
}

TEST(SigbusGuard, CatchesSignalOnlyInsideGuardedCall) {
    EXPECT_FALSE(run_with_sigbus_guard([] { (void)std::raise(SIGBUS); }));
    EXPECT_TRUE(run_with_sigbus_guard([] {}));
    const auto throw_error = [] { throw Error(ErrorCode::failed, "test"); };
    EXPECT_THROW((void)run_with_sigbus_guard(throw_error), Error);
    // Outside the guard, the handler must return instead of jumping into the frame that the exception left.
    EXPECT_EXIT(std::_Exit(std::raise(SIGBUS)), testing::ExitedWithCode(0), "");
}

TEST(System, UsesLowestMemoryLimit) {
    const TemporaryDirectory root;
    EXPECT_EQ(get_available_memory(root.get_path()), std::nullopt);
    root.write_file("proc/meminfo", "MemTotal: 99 kB\nMemAvailable:    8192 kB\n");
    EXPECT_EQ(get_available_memory(root.get_path()), 8_MiB);
    root.write_file("proc/self/cgroup", "0::/job/step\n");
    root.write_file("sys/fs/cgroup/job/step/memory.max", "max\n");
    root.write_file("sys/fs/cgroup/job/memory.max", "4194304\n");
    root.write_file("sys/fs/cgroup/job/memory.current", "3145728\n");
    root.write_file("sys/fs/cgroup/job/memory.stat", "anon 5\ninactive_file 1048576\n");
    EXPECT_EQ(get_available_memory(root.get_path()), 2_MiB);
}

TEST(System, IntersectsOnlyValidIndexLists) {
    EXPECT_TRUE(has_common_index("0-3,8", "8-15"));
    EXPECT_FALSE(has_common_index("0-3,8", "4-7,9"));
    for (const char* invalid_list : {"", "x", "1-", "0-4000000000"})
        EXPECT_FALSE(has_common_index(invalid_list, "0-7")) << invalid_list;
}

TEST(PciAddressTest, NormalizesEveryAcceptedForm) {
    for (const char* text : {"0000:4a:1f.7", "4A:1F.7", "00000000:4A:1F.7"})
        EXPECT_EQ(to_string(parse_pci_address(text)), "0000:4a:1f.7");
    EXPECT_EQ(decode_pci_address(0x10000, 0x4AFF), parse_pci_address("10000:4a:1f.7"));
    for (const char* text : {"", "4a:00", "0:4a:00.x", "100000000:4a:00.0"})
        EXPECT_THAT(capture_error_message([&] { parse_pci_address(text); }), HasSubstr("not a PCI address"))
            << text;
}

/// A GPU behind a switch whose uplink supports Gen4 x16 but trained at x8.
class PciTreeTest : public testing::Test {
protected:
    PciTreeTest() {
        add_function("0000:00:01.0", "0x060400", "16.0 GT/s PCIe", "8");
        add_function("0000:01:00.0", "0x060400", "32.0 GT/s PCIe", "8");
        add_function("0000:02:00.0", "0x060400", "32.0 GT/s PCIe", "16");
        add_function("0000:03:00.0", "0x030200", "32.0 GT/s PCIe", "16");
    }

    void add_function(const std::string& address, const char* class_code, const char* max_speed,
                      const char* width) {
        function_directory /= address;
        for (const auto& [name, value] : {std::pair{"vendor", "0x10de"},
                                          {"class", class_code},
                                          {"numa_node", "1"},
                                          {"max_link_speed", max_speed},
                                          {"max_link_width", "16"},
                                          {"current_link_speed", "16.0 GT/s PCIe"},
                                          {"current_link_width", width}}) {
            root.write_file(function_directory / name, std::string(value) + "\n");
        }
        fs::create_directories(root.get_path() / "sys/bus/pci/devices");
        fs::create_symlink(root.get_path() / function_directory,
                           root.get_path() / "sys/bus/pci/devices" / address);
    }

    [[nodiscard]] Link read_path_link(const std::string& address) const {
        PciTree tree(root.get_path());
        const PciNode& device = tree.read_function(address);
        CurrentLinks links;
        read_current_links(tree.get_sysroot(), device, links);
        return compute_path_link(device, links);
    }

    TemporaryDirectory root;
    Path function_directory = "sys/devices/pci0000:00";
};

TEST_F(PciTreeTest, FindsGpuAndSlowestHop) {
    PciTree tree(root.get_path());
    ASSERT_EQ(list_bus_gpus(root.get_path()).size(), 1);
    EXPECT_EQ(tree.read_function(list_bus_gpus(root.get_path())[0].address).numa_node, 1);
    EXPECT_EQ(read_path_link("0000:03:00.0").max_pcie, (PcieLink{4, 16}));
    EXPECT_EQ(read_path_link("0000:03:00.0").current_pcie, (PcieLink{4, 8}));
}

TEST_F(PciTreeTest, ReportsUnreadableLinkAsUnknown) {
    root.write_file(function_directory / "max_link_speed", "Unknown\n");
    EXPECT_EQ(read_path_link("0000:03:00.0").kind, LinkKind::unknown);
    EXPECT_EQ(read_path_link("0000:77:00.0").kind, LinkKind::unknown);
}

}  // namespace
}  // namespace ferry::test
