#include "cli/command_files.h"

#include <fmt/format.h>
#include <unistd.h>

#include <set>

#include "analysis/fleet/outliers.h"
#include "core/containers.h"
#include "core/strings.h"
#include "platform/file_identity.h"
#include "report/render.h"

namespace ferry::cli {
namespace {

struct FileUse {
    std::string description;  ///< such as "--log soak.csv"
    Path path;                ///< empty for an open descriptor
    FileId id;
    bool is_report = false;  ///< an argument of -o
};

FileUse describe_file(std::string_view role, const std::string& path) {
    return {fmt::format("{} {}", role, escape_control_characters(path)), path, get_file_id(path)};
}

FileUse describe_descriptor(std::string description, int descriptor) {
    return {std::move(description), {}, get_descriptor_id(descriptor).value_or(FileId{.is_stream = true})};
}

FileUse describe_input(std::string_view role, const std::string& path) {
    return path == "-" ? describe_descriptor("standard input", STDIN_FILENO) : describe_file(role, path);
}

Error make_conflict_error(const FileUse& output, std::string_view relation, const FileUse& other_file) {
    return {ErrorCode::bad_input,
            fmt::format("{} {} {}", output.description, relation, other_file.description),
            "nothing was run; choose another path for the output"};
}

void reject_same_file(const FileUse& output, const FileUse& other_file) {
    if (output.id == other_file.id && !other_file.id.is_stream)
        throw make_conflict_error(output, "is the same file as", other_file);
}

std::vector<FileUse> list_outputs(const std::vector<std::string>& report_files, const CommandFiles& files) {
    std::vector<FileUse> outputs;
    for (const std::string& file : report_files) {
        if (file != "-") outputs.emplace_back(describe_file("-o", file)).is_report = true;
    }
    for (const auto& [role, path] : files.outputs) {
        if (!path.empty()) outputs.push_back(describe_file(role, path));
    }
    return outputs;
}

std::vector<FileUse> list_inputs(const CommandFiles& files) {
    std::vector<FileUse> inputs;
    for (const auto& [role, path] : files.inputs) {
        if (!path.empty()) inputs.push_back(describe_input(role, path));
    }
    if (!files.mapped_file.empty())
        inputs.emplace_back(describe_file("the window", files.mapped_file)).id.is_stream = false;
    for (const std::string& path : files.results) inputs.push_back(describe_input(files.result_role, path));
    return inputs;
}

bool is_below(const FileUse& output, const Path& directory) {
    if (output.path.empty()) return false;
    const FileId directory_id = get_file_id(directory);
    for (Path path = resolve_path(output.path); path.has_relative_path();) {
        path = path.parent_path();
        if (get_file_id(path) == directory_id) return true;
    }
    return false;
}

/// Whether list_result_files will find `output` in `directory`.
bool is_listed_as_result(const FileUse& output, const FileUse& directory) {
    if (output.path.empty()) return false;
    const Path path = resolve_path(output.path);
    return to_lowercase(path.extension().string()) == ".json" &&
           get_file_id(path.parent_path()) == directory.id;
}

bool contains_fleet_report(const std::string& file) try {
    return is_fleet_report(load_results({&file, 1}).front().report);
} catch (const Error&) {
    return false;
}

void reject_outputs_among_results(const CommandFiles& files, const std::vector<FileUse>& outputs) {
    const std::vector<std::string> result_files = list_result_files(files.results);
    // A merge skips fleet reports, so one may be kept, and replaced, among the hosts' results.
    const auto writes_fleet_report = [&](const FileUse& output) {
        return output.is_report && files.merges_results && result_files.size() >= fleet::min_group_size;
    };
    for (const std::string& file : result_files) {
        const FileUse result = describe_input("the result", file);
        for (const FileUse& output : outputs) {
            if (output.id == result.id && !(writes_fleet_report(output) && contains_fleet_report(file)))
                reject_same_file(output, result);
        }
    }
    for (const std::string& path : files.results) {
        const FileUse directory = describe_file("the directory", path);
        for (const FileUse& output : outputs) {
            if (is_listed_as_result(output, directory) && !writes_fleet_report(output))
                throw make_conflict_error(output, "would be read as a result from", directory);
        }
    }
}

void reject_output_in_directories(const CommandFiles& files, const FileUse& output) {
    if (!files.save_directory.empty() && is_below(output, files.save_directory))
        throw make_conflict_error(output, "would add the host name to",
                                  describe_file("--save", files.save_directory));
    if (!files.output_directory.empty()) {
        const FileUse directory = describe_file("--keep", files.output_directory);
        if (is_listed_as_result(output, directory))
            throw make_conflict_error(output, "could replace a host's result in", directory);
    }
    if (const Path root = files.sysroot;
        !root.empty() && (is_below(output, root / "sys") || is_below(output, root / "proc")))
        throw make_conflict_error(output, "is among the files of", describe_file("--sysroot", root));
}

}  // namespace

std::vector<std::string> list_result_files(std::span<const std::string> paths) {
    std::vector<std::string> files;
    for (const std::string& path : paths) {
        std::error_code open_error;
        std::set<std::string> entries;
        for (const auto& entry : std::filesystem::directory_iterator(path, open_error)) {
            if (to_lowercase(entry.path().extension().string()) == ".json") entries.insert(entry.path());
        }
        if (open_error) entries = {path};
        if (entries.empty())
            throw Error(ErrorCode::bad_input, escape_control_characters(path) + " contains no .json file");
        append_range(files, entries);
    }
    return files;
}

std::vector<SavedReport> load_results(std::span<const std::string> files) {
    return to_vector(files, [](const std::string& file) {
        const std::string text = read_input_file(file, max_result_size);
        return SavedReport{file,
                           at_place(escape_control_characters(file), [&] { return read_report(text); })};
    });
}

void reject_file_conflicts(const std::vector<std::string>& report_files, const CommandFiles& files) {
    std::vector<FileUse> outputs = list_outputs(report_files, files);
    const FileUse standard_output = describe_descriptor("standard output", STDOUT_FILENO);
    const FileUse standard_error = describe_descriptor("standard error", STDERR_FILENO);
    for (auto output = outputs.begin(); output != outputs.end(); ++output) {
        // Writes to an open descriptor are appended in order, and replace nothing.
        if (find_named_descriptor(output->path)) continue;
        for (const FileUse& other_file : outputs) {
            if (&other_file != &*output) reject_same_file(*output, other_file);
        }
        reject_output_in_directories(files, *output);
        if (output->is_report && output->id == standard_output.id) continue;
        reject_same_file(*output, standard_output);
        reject_same_file(*output, standard_error);
    }
    outputs.push_back(standard_output);
    for (const FileUse& input : list_inputs(files)) {
        for (const FileUse& output : outputs) reject_same_file(output, input);
    }
    reject_outputs_among_results(files, outputs);
}

}  // namespace ferry::cli
