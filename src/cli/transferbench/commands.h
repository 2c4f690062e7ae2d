#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "cli/transferbench/runner.h"

namespace ferry::cli::transferbench {

/// The arguments after the preset or file name: the size N, then the preset's own arguments.
class ArgumentList {
public:
    /// Throws Error if N is not a valid size.
    explicit ArgumentList(std::span<const std::string> arguments);

    /// Throws Error if N is 0.
    [[nodiscard]] Bytes get_size() const;
    /// Returns N or, if N is 0, the size sweep that `variables` configure.
    [[nodiscard]] std::vector<Bytes> get_sizes(const EnvironmentVariables& variables) const;
    /// Parses and removes the next argument, if there is one. Throws Error, prefixed with `description`.
    int take_integer(const char* description, int min_value, int max_value, int default_value);
    std::span<const std::string> take_remaining() { return std::exchange(remaining_, {}); }

private:
    Bytes size_ = 64_MiB;
    std::span<const std::string> remaining_;
};

/// Each preset parses its arguments, prints its settings, runs, and prints its results. All throw Error.
void run_p2p(TransferBenchRunner& runner, ArgumentList& arguments);
void run_a2a(TransferBenchRunner& runner, ArgumentList& arguments);
void run_scaling(TransferBenchRunner& runner, ArgumentList& arguments);
void run_schmoo(TransferBenchRunner& runner, ArgumentList& arguments);
void run_rwrite(TransferBenchRunner& runner, ArgumentList& arguments);
void run_pcopy(TransferBenchRunner& runner, ArgumentList& arguments);
void run_one2all(TransferBenchRunner& runner, ArgumentList& arguments);
void run_sweep(TransferBenchRunner& runner, ArgumentList& arguments);
void run_rsweep(TransferBenchRunner& runner, ArgumentList& arguments);
void run_healthcheck(TransferBenchRunner& runner, ArgumentList& arguments);

}  // namespace ferry::cli::transferbench
