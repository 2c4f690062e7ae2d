#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/nvbandwidth/cases.h"

namespace ferry::cli::nvbandwidth {

struct OutputOptions {
    bool is_json = false;
    bool is_verbose = false;
    bool prints_perf_lines = false;
};

/// Writes nvbandwidth's text or JSON to standard output.
class Output : NonCopyable {
public:
    virtual ~Output() = default;

    virtual void print_header(const Machine& machine, const std::vector<std::string>& warnings) = 0;
    virtual void start_case(const std::string& /*name*/) {}
    virtual void add_result(const CaseResult& result) = 0;
    virtual void finish_output() = 0;
    /// Called instead of `finish_output`.
    virtual void report_error(const std::string& message) = 0;
};

/// Returns the lines with which all text output begins.
std::string format_version_lines();

std::unique_ptr<Output> make_output(const OutputOptions& options);

}  // namespace ferry::cli::nvbandwidth
