// The files that a command line names. These functions throw Error.

#pragma once

#include <span>
#include <string>
#include <vector>

#include "ferry/options/compare.h"

namespace ferry::cli {

struct FileArgument {
    std::string role;  ///< such as "--log" or "the plan"
    std::string path;  ///< ignored if empty
};

/// Excludes the files of -o.
struct CommandFiles {
    std::vector<FileArgument> inputs{};
    std::vector<FileArgument> outputs{};
    std::vector<std::string> results{};  ///< saved results, or directories of them
    std::string result_role = "the result";
    bool merges_results = false;
    std::string mapped_file{};       ///< an input that has content even if it is a character device
    std::string sysroot{};           ///< of --sysroot
    std::string save_directory{};    ///< of doctor --save
    std::string output_directory{};  ///< of ferry-fleet --keep
};

/// Throws Error if an output, which is one of `report_files` or in `files`, would replace or be added to an
/// input or another output. Files are compared by identity, not by name. Nothing is created.
void reject_file_conflicts(const std::vector<std::string>& report_files, const CommandFiles& files);

/// Replaces each directory in `paths` with the JSON files that it contains, in name order.
std::vector<std::string> list_result_files(std::span<const std::string> paths);
std::vector<SavedReport> load_results(std::span<const std::string> files);

/// Whether `report` is a merge of several hosts' results.
inline bool is_fleet_report(const Report& report) { return report.command == "fleet"; }

}  // namespace ferry::cli
