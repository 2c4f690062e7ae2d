#include "cli/transferbench/environment_variables.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "cli/environment.h"
#include "core/strings.h"
#include "core/version.h"
#include "measure/options.h"
#include "plan/sizes.h"

namespace ferry::cli::transferbench {
namespace {

struct IntegerRange {
    int min;
    int max;
};

constexpr int unlimited = std::numeric_limits<int>::max();
constexpr IntegerRange non_negative{0, unlimited};
constexpr IntegerRange index_range{0, 9999};
constexpr IntegerRange worker_range{1, max_workers};
constexpr IntegerRange transfer_range{0, static_cast<int>(max_transfers_per_test)};
constexpr std::optional<IntegerRange> free_text;

struct VariableSpec {
    const char* name;
    const char* default_value;
    std::optional<IntegerRange> range;
    const char* description;  ///< must contain no comma, since it is also a CSV field
};

// clang-format off
constexpr std::array variable_specs{
    VariableSpec{"A2A_DIRECT", "1", non_negative, "a2a: only pairs that are one hop apart"},
    VariableSpec{"A2A_MODE", "0", free_text, "a2a: 0 copies / 1 reads / 2 writes / S:D has S sources and D destinations"},
    VariableSpec{"ALWAYS_VALIDATE", "0", IntegerRange{-1, unlimited}, "verify 0 after the last iteration / 1 after each / -1 never"},
    VariableSpec{"BLOCK_BYTES", "256", IntegerRange{4, unlimited}, "granularity of a sub-executor's range in bytes"},
    VariableSpec{"BLOCK_ORDER", "0", IntegerRange{0, 2}, "no effect: each transfer is a separate kernel"},
    VariableSpec{"BYTE_OFFSET", "0", IntegerRange{0, static_cast<int>(max_offset.count)}, "offset of each buffer from a page boundary"},
    VariableSpec{"CONTINUE_ON_ERROR", "0", non_negative, "continue after a mismatch; the exit status still reports it"},
    VariableSpec{"CU_MASK", "", free_text, "the CUs that kernels may use; a list with ranges such as 8-11"},
    VariableSpec{"DEBUG", "0", non_negative, "print each sub-executor's range"},
    VariableSpec{"EXE_INDEX", "0", index_range, "one2all: the GPU that executes"},
    VariableSpec{"FILL_PATTERN", "", free_text, "hex bytes repeated in each source; unset: pseudo-random data"},
    VariableSpec{"GFX_BLOCK_SIZE", "", IntegerRange{64, 1024}, "threads per block; a multiple of 64"},
    VariableSpec{"GFX_SINGLE_TEAM", "", non_negative, "1 all blocks stride through the array / 0 each has a partition"},
    VariableSpec{"GFX_UNROLL", "", IntegerRange{1, StrideConfig::max_unroll}, "outstanding loads per thread"},
    VariableSpec{"GFX_WAVE_ORDER", "", IntegerRange{0, 5}, "fastest stride first: 0 UWC / 1 UCW / 2 WUC / 3 WCU / 4 CUW / 5 CWU"},
    VariableSpec{"GPU_MAX_HW_QUEUES", "", IntegerRange{1, unlimited}, "hardware queues of the HIP runtime; unset: enough for all transfers"},
    VariableSpec{"HIDE_ENV", "0", non_negative, "omit the list of settings"},
    VariableSpec{"LIMIT_A2A", "", free_text, "healthcheck: min GB/s of each GPU pair"},
    VariableSpec{"LIMIT_BDIR", "", free_text, "healthcheck: min bidirectional GB/s"},
    VariableSpec{"LIMIT_UDIR", "", free_text, "healthcheck: min H2D and D2H GB/s"},
    VariableSpec{"LOCAL_IDX", "0", index_range, "scaling and schmoo: default local GPU"},
    VariableSpec{"MAX_VAR_SUBEXEC", "0", IntegerRange{0, max_workers}, "max CUs to try for a transfer with 0 CUs; 0 is all"},
    VariableSpec{"MIN_VAR_SUBEXEC", "1", worker_range, "min CUs to try for a transfer with 0 CUs"},
    VariableSpec{"NUM_CPU_DEVICES", "", index_range, "number of NUMA nodes to use"},
    VariableSpec{"NUM_CPU_SE", "4", worker_range, "threads per transfer"},
    VariableSpec{"NUM_GPU_DEVICES", "", index_range, "number of GPUs to use"},
    VariableSpec{"NUM_GPU_SE", "", worker_range, "CUs per transfer"},
    VariableSpec{"NUM_ITERATIONS", "10", IntegerRange{-max_sample_count, max_sample_count}, "timed iterations of each test; if negative: seconds"},
    VariableSpec{"NUM_SUBITERATIONS", "1", IntegerRange{1, max_pass_count}, "repetitions of the transfer per iteration"},
    VariableSpec{"NUM_SUB_EXEC", "4", worker_range, "a2a: default CUs per transfer"},
    VariableSpec{"NUM_WARMUPS", "3", IntegerRange{0, max_sample_count}, "min number of untimed iterations"},
    VariableSpec{"OUTPUT_TO_CSV", "0", non_negative, "print CSV"},
    VariableSpec{"P2P_MODE", "0", IntegerRange{0, 2}, "p2p: 0 both modes / 1 unidirectional / 2 bidirectional"},
    VariableSpec{"REMOTE_IDX", "1", index_range, "schmoo: default remote GPU"},
    VariableSpec{"SAMPLING_FACTOR", "1", IntegerRange{1, max_sweep_step_count}, "with N = 0: number of sizes per power of two"},
    VariableSpec{"SHARED_MEM_BYTES", "", non_negative, "shared memory that each block reserves"},
    VariableSpec{"SHOW_ITERATIONS", "0", non_negative, "print each iteration"},
    VariableSpec{"SWEEP_DIR", "0", IntegerRange{0, 1}, "one2all: 0 from the executing GPU / 1 to it"},
    VariableSpec{"SWEEP_DST", "CG", free_text, "kinds of destination memory"},
    VariableSpec{"SWEEP_EXE", "CDG", free_text, "kinds of executor"},
    VariableSpec{"SWEEP_FILE", "lastSweep.cfg", free_text, "file to which a sweep logs its tests"},
    VariableSpec{"SWEEP_MAX", "24", transfer_range, "max concurrent transfers; 0 is no limit"},
    VariableSpec{"SWEEP_MAX_POW2", "29", IntegerRange{2, 44}, "with N = 0: the last power of two"},
    VariableSpec{"SWEEP_MIN", "1", IntegerRange{1, transfer_range.max}, "min concurrent transfers"},
    VariableSpec{"SWEEP_MIN_POW2", "10", IntegerRange{2, 44}, "with N = 0: the first power of two"},
    VariableSpec{"SWEEP_RAND_BYTES", "0", non_negative, "give each transfer a random size up to N"},
    VariableSpec{"SWEEP_SEED", "", IntegerRange{-unlimited, unlimited}, "random seed"},
    VariableSpec{"SWEEP_SRC", "CG", free_text, "kinds of source memory"},
    VariableSpec{"SWEEP_TEST_LIMIT", "0", non_negative, "max number of tests; 0 is no limit"},
    VariableSpec{"SWEEP_TIME_LIMIT", "0", non_negative, "max duration in seconds; 0 is no limit"},
    VariableSpec{"SWEEP_XGMI_MAX", "-1", IntegerRange{-1, unlimited}, "max xGMI or NVLink hops; -1 is no limit"},
    VariableSpec{"SWEEP_XGMI_MIN", "0", non_negative, "min xGMI or NVLink hops"},
    VariableSpec{"USE_FINE_GRAIN", "0", non_negative, "presets use fine-grained memory"},
    VariableSpec{"USE_GPU_DMA", "0", non_negative, "use copy engines instead of kernels"},
    VariableSpec{"USE_HSA_DMA", "0", non_negative, "submit all DMA directly to the HSA runtime"},
    VariableSpec{"USE_INTERACTIVE", "0", non_negative, "wait for Enter before and after the timed iterations"},
    VariableSpec{"USE_PCIE_INDEX", "0", non_negative, "number the GPUs by PCI address"},
    VariableSpec{"USE_PREP_KERNEL", "1", non_negative, "memory is always filled by its own device"},
    VariableSpec{"USE_REMOTE_READ", "0", non_negative, "the destination's device executes the transfer"},
    VariableSpec{"USE_SINGLE_STREAM", "1", non_negative, "group the transfers under a row for each executor"},
    VariableSpec{"USE_XCC_FILTER", "0", non_negative, "confine each kernel to one XCC"},
    VariableSpec{"VALIDATE_DIRECT", "0", non_negative, "no effect: memory is verified by its own device"},
    VariableSpec{"XCC_PREF_TABLE", "", free_text, "the XCC for each executing GPU and destination GPU; row by row"},
};
// clang-format on

}  // namespace

EnvironmentVariables::EnvironmentVariables() {
    for (const auto& [name, default_value, range, description] : variable_specs) {
        defaults_[name] = default_value;
        parse_variable_if_set(name, [&](const std::string& value) {
            values_[name] = range ? std::to_string(parse_integer(value, range->min, range->max)) : value;
        });
    }
}

std::string EnvironmentVariables::get_string(const std::string& name) const {
    return is_set(name) ? values_.at(name) : defaults_.at(name);
}

std::optional<int> EnvironmentVariables::find_integer(const std::string& name) const {
    return to_integer(get_string(name)).transform([](std::int64_t value) { return static_cast<int>(value); });
}

std::string EnvironmentVariables::format_lines(NameList names) const {
    std::string list;
    for (const std::string name : names) {
        std::string value = get_string(name).empty() ? "auto" : escape_control_characters(get_string(name));
        std::string note = std::ranges::find(variable_specs, name, &VariableSpec::name)->description;
        // TransferBench prints 0 or 1 for these variables, and their value as the description.
        if (name == "CU_MASK" || name == "FILL_PATTERN") {
            if (is_set(name)) note = value;
            value = is_set(name) ? "1" : "0";
        }
        if (is_csv()) std::ranges::replace(note, ',', ' ');
        list += fmt::format("{:<20}{}{:>12}{}{}\n", name, is_csv() ? "," : " = ", value,
                            is_csv() ? "," : " : ", note);
    }
    return list + '\n';
}

std::string EnvironmentVariables::format_header() const {
    std::string title = is_csv() ? "" : fmt::format("{}\n{:=<63}\n", get_version_line(), "");
    if (is_enabled("HIDE_ENV")) return title;
    return title +
           (is_csv() ? fmt::format("EnvVar,Value,Description,({})\n", get_version_line())
                     : "[Common]                              (HIDE_ENV=1 hides this list)\n") +
           format_lines({"ALWAYS_VALIDATE",   "BLOCK_BYTES",     "BLOCK_ORDER",    "BYTE_OFFSET",
                         "CONTINUE_ON_ERROR", "CU_MASK",         "FILL_PATTERN",   "GFX_BLOCK_SIZE",
                         "GFX_SINGLE_TEAM",   "GFX_UNROLL",      "GFX_WAVE_ORDER", "NUM_CPU_DEVICES",
                         "NUM_GPU_DEVICES",   "NUM_ITERATIONS",  "NUM_WARMUPS",    "SHARED_MEM_BYTES",
                         "SHOW_ITERATIONS",   "USE_INTERACTIVE", "USE_PCIE_INDEX", "USE_PREP_KERNEL",
                         "USE_SINGLE_STREAM", "USE_XCC_FILTER",  "VALIDATE_DIRECT"});
}

std::string EnvironmentVariables::format_section(std::string_view title, NameList names) const {
    if (is_enabled("HIDE_ENV")) return "";
    return (is_csv() ? "" : fmt::format("[{} Related]\n", title)) + format_lines(names);
}

std::string get_version_line() { return fmt::format("TransferBench v1.50 by ferry {}", version); }

std::string format_variables_help() {
    std::string help = "Environment variables:\n======================\n";
    for (const auto& [name, default_value, range, description] : variable_specs) {
        const std::string suffix = *default_value == '\0' ? "" : fmt::format(" [{}]", default_value);
        help += fmt::format(" {:<22} - {}{}\n", name, description, suffix);
    }
    return help;
}

}  // namespace ferry::cli::transferbench
