#include <fmt/format.h>
#include <gmock/gmock.h>

#include "support/subprocess.h"
#include "support/temporary_directory.h"

namespace ferry::test {
namespace {

/// Runs the lint script on a tree in which `source` includes `header`.
ProcessResult check_include(const std::string& source, const std::string& header) {
    const TemporaryDirectory root;
    root.write_file(source, fmt::format("#include \"{}\"\n", header));
    return run_shell(fmt::format("'{}' '{}'", std::filesystem::absolute("scripts/check_layers.py").string(),
                                 root.get_path().string()));
}

using Include = std::pair<std::string, std::string>;

TEST(CheckLayers, AcceptsIncludesOfSameOrLowerLayer) {
    for (const auto& [source, header] :
         {Include{"src/cli/a.cpp", "core/b.h"}, Include{"src/backends/gpu/effects/a.cu", "backends/gpu/b.h"},
          Include{"src/backends/registry.cpp", "backends/card/b.h"}}) {
        EXPECT_EQ(check_include(source, header).exit_status, 0) << source;
    }
}

TEST(CheckLayers, ReportsEachKindOfViolationWithItsLine) {
    for (const auto& [source, header] :
         {Include{"src/core/a.h", "cli/b.h"}, Include{"include/ferry/a.h", "core/b.h"},
          Include{"src/measure/a.cpp", "backends/b.h"}, Include{"src/backends/gpu/a.cu", "measure/b.h"},
          Include{"src/backends/gpu/a.cu", "backends/host/b.h"},
          Include{"src/backends/gpu/a.cu", "stats/b.h"},
          Include{"src/backends/gpu/a.cu", "backends/registry.h"}, Include{"src/core/a.h", "core/../cli/b.h"},
          Include{"src/commands/a.cpp", "backends/sim/b.h"}}) {
        const ProcessResult result = check_include(source, header);
        EXPECT_EQ(result.exit_status, 1) << source;
        EXPECT_THAT(result.standard_output, testing::HasSubstr(fmt::format("{}:1: {}: ", source, header)));
    }
}

}  // namespace
}  // namespace ferry::test
