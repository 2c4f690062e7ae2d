#pragma once

#include <fmt/format.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "platform/sysroot.h"
#include "support/errors.h"
#include "support/subprocess.h"

/// Helpers for the tests in the guest that run.sh boots, and the addresses of its devices.
namespace ferry::test {

using Json = nlohmann::json;

inline const std::string edu_arguments = "--device card:01:00.0 --write 0x40000+4095";
inline const std::string unbound_edu_address = "00:13.0";
inline const std::string ivshmem_address = "83:00.0";

inline std::string read_text_file(const Path& path) { return Sysroot().read_text(path.relative_path()); }

/// Returns the JSON result of a command whose exit status is expected to be `exit_status`.
inline Json run_for_result(const std::string& arguments, int exit_status = 0) {
    const ProcessResult process = run_shell("ferry " + arguments + " --format json");
    EXPECT_EQ(process.exit_status, exit_status) << arguments << '\n' << process.standard_error;
    return Json::parse(process.standard_output);
}

inline Json run_for_rows(const std::string& arguments, int exit_status = 0) {
    return run_for_result(arguments, exit_status)["tables"][0]["rows"];
}

inline void expect_verified(const Json& rows, std::size_t row_count) {
    EXPECT_EQ(rows.size(), row_count);
    for (const Json& row : rows) EXPECT_EQ(row["verified"], true) << row;
}

inline void expect_failure(const std::string& command_line, int exit_status,
                           const std::string& expected_message) {
    const ProcessResult process = run_shell(command_line);
    EXPECT_EQ(process.exit_status, exit_status) << command_line << '\n' << process.standard_error;
    EXPECT_THAT(process.standard_error + process.standard_output, HasSubstr(expected_message))
        << command_line;
}

/// Sets a parameter of a fake kernel driver, and restores it on destruction.
class ScopedModuleParameter : NonCopyable {
public:
    ScopedModuleParameter(const char* module, const char* name, const std::string& value)
        : path_(fmt::format("/sys/module/{}/parameters/{}", module, name)),
          original_value_(read_text_file(path_)) {
        std::ofstream(path_) << value;
    }
    ~ScopedModuleParameter() { std::ofstream(path_) << original_value_; }

private:
    Path path_;
    std::string original_value_;
};

}  // namespace ferry::test
