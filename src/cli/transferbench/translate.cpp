#include "cli/transferbench/translate.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <limits>
#include <numeric>
#include <random>

#include "cli/environment.h"
#include "cli/signals.h"
#include "core/containers.h"
#include "core/strings.h"
#include "pattern/pattern.h"

namespace ferry::cli::transferbench {
namespace {

constexpr std::array kernel_variables{"GFX_BLOCK_SIZE", "GFX_SINGLE_TEAM", "GFX_UNROLL", "GFX_WAVE_ORDER",
                                      "SHARED_MEM_BYTES"};

/// Variables of later TransferBench versions that select kernels or tables that ferry does not have.
constexpr std::array unsupported_variables{
    "CPU_MEM_TYPE",     "FILL_COMPRESS",  "GFX_BLOCK_ORDER",    "GFX_SE_TYPE",    "GFX_TEMPORAL",
    "GFX_WORD_SIZE",    "GPU_MEM_TYPE",   "MEM_TYPE",           "SHOW_BORDERS",   "SHOW_PERCENTILES",
    "TB_DUMP_CFG_FILE", "USE_HIP_EVENTS", "VALIDATE_ON_DEVICE", "VALIDATE_SOURCE"};

Error make_variable_error(const std::string& name, const std::string& cause, const std::string& hint) {
    return Error(ErrorCode::bad_input, cause, hint).at(name);
}

Bytes get_aligned_size(const EnvironmentVariables& variables, const std::string& name, int unit) {
    const int value = variables.get_integer(name);
    if (value % unit == 0) return {static_cast<std::uint64_t>(value)};
    throw make_variable_error(name, fmt::format("{} is not a multiple of {}", value, unit),
                              fmt::format("use {}", std::max(unit, value / unit * unit)));
}

/// `digits` is one big-endian hexadecimal number, whose bytes repeat.
std::vector<std::uint32_t> parse_fill_pattern(const std::string& digits) {
    if (digits.size() % 2 != 0 || digits.size() / 2 > max_cycle_words ||
        digits.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos) {
        throw Error(
            ErrorCode::bad_input, quote(digits) + " is not a pattern",
            fmt::format("write up to {} bytes as pairs of hex digits, such as DEADBEEF", max_cycle_words));
    }
    const std::size_t length = digits.size() / 2;
    std::vector<std::uint32_t> words(std::lcm(length, std::size_t{4}) / 4);
    for (std::size_t byte = 0; byte < 4 * words.size(); ++byte) {
        const auto value = to_integer(digits.substr(digits.size() - 2 - byte % length * 2, 2), 16);
        words[byte / 4] |= static_cast<std::uint32_t>(value.value_or(0)) << (byte % 4 * 8);
    }
    return words;
}

/// Unlike a CPU list in hwloc, a range may descend, and a leading zero does not mean octal.
std::vector<int> parse_cu_mask(const std::string& list) {
    std::vector<int> processors;
    for (const std::string_view item : split_string(list, ',')) {
        const std::size_t dash = item.find('-');
        const int first = parse_integer(trim_whitespace(item.substr(0, dash)), 0, max_workers);
        const int last =
            parse_integer(trim_whitespace(item.contains('-') ? item.substr(dash + 1) : item), 0, max_workers);
        append_range(processors, std::views::iota(std::min(first, last), std::max(first, last) + 1));
    }
    return processors;
}

std::vector<int> parse_chiplet_table(const EnvironmentVariables& variables, int chiplet_count) {
    if (!variables.is_set("XCC_PREF_TABLE")) return {};
    return variables.parse_variable("XCC_PREF_TABLE", [&](const std::string& list) {
        return to_vector(split_string(list, ','), [&](auto item) {
            return parse_integer(trim_whitespace(item), 0, chiplet_count - 1);
        });
    });
}

void require_within_limit(const EnvironmentVariables& variables, const std::string& name, int limit,
                          std::string_view unit_name) {
    if (variables.get_integer(name) > limit)
        throw make_variable_error(name, fmt::format("{} is out of range", variables.get_integer(name)),
                                  fmt::format("this machine has {} {}", limit, unit_name));
}

void apply_kernel_variables(EnvironmentVariables& variables, const DeviceInfo& gpu, EngineOptions& options) {
    const std::string_view architecture = gpu.details.get(device_keys::architecture);
    StrideConfig stride_config;
    if (architecture == "gfx906" || architecture == "gfx90a") stride_config.unroll = 8;
    if (architecture == "gfx940" || architecture == "gfx941") stride_config.unroll = 6;
    variables.set_default("GFX_BLOCK_SIZE", stride_config.thread_count);
    variables.set_default("GFX_UNROLL", stride_config.unroll);
    variables.set_default("GFX_WAVE_ORDER", stride_config.order_index);
    variables.set_default("GFX_SINGLE_TEAM", 1);
    require_within_limit(variables, "SHARED_MEM_BYTES", static_cast<int>(gpu.shared_memory_per_block.count),
                         "bytes of shared memory for a block");
    options.stride_config = {variables.get_integer("GFX_BLOCK_SIZE"), variables.get_integer("GFX_UNROLL"),
                             variables.get_integer("GFX_WAVE_ORDER"),
                             variables.is_enabled("GFX_SINGLE_TEAM")};
    if (const auto bytes = variables.find_integer("SHARED_MEM_BYTES"))
        options.stride_config->shared_memory_size = Bytes{static_cast<std::uint64_t>(*bytes)};
}

std::vector<std::string> list_ineffective_variables(const EnvironmentVariables& variables,
                                                    const Machine& machine, const DeviceInfo& gpu) {
    std::vector<std::string> warnings;
    const auto warn_if_set = [&](bool is_ineffective, const char* name, const char* reason) {
        if (is_ineffective && get_environment_variable(name))
            warnings.push_back(fmt::format("{} has no effect: {}", name, reason));
    };
    const auto warn_if_enabled = [&](bool is_ineffective, const char* name, const char* reason) {
        warn_if_set(is_ineffective && variables.is_enabled(name), name, reason);
    };
    const bool is_amd = has_amd_gpus(machine);
    warn_if_enabled(true, "BLOCK_ORDER", "each transfer is a separate kernel");
    warn_if_enabled(true, "VALIDATE_DIRECT", "memory is verified by its own device");
    warn_if_set(!variables.is_enabled("USE_PREP_KERNEL"), "USE_PREP_KERNEL",
                "memory is filled by its own device");
    // `variables` predates `set_gpu_queue_count`, which may have set GPU_MAX_HW_QUEUES.
    for (const char* name : {"CU_MASK", "GPU_MAX_HW_QUEUES"})
        warn_if_set(!is_amd && variables.is_set(name), name, "it needs an AMD GPU");
    warn_if_set(!is_amd, "HSA_ENABLE_SDMA", "it needs an AMD GPU");
    warn_if_enabled(!is_amd, "USE_HSA_DMA", "it needs an AMD GPU");
    warn_if_enabled(!gpu.has_fine_grained, "USE_FINE_GRAIN", "this machine has no fine-grained memory");
    warn_if_enabled(gpu.chiplet_count == 1, "USE_XCC_FILTER", "it needs a GPU with several XCCs");
    warn_if_set(gpu.chiplet_count == 1 || !variables.is_enabled("USE_XCC_FILTER"), "XCC_PREF_TABLE",
                "it needs USE_XCC_FILTER=1 and a GPU with several XCCs");
    for (const char* name : kernel_variables)
        warn_if_set(machine.get_accelerators().empty() || !machine.simulation.empty(), name,
                    "no GPU kernel runs on this machine");
    for (const char* name : unsupported_variables)
        warn_if_set(true, name, "it belongs to a later version's kernels or tables");
    warn_if_set(true, "USE_HIP_CALL", "use the executor D, or USE_GPU_DMA");
    warn_if_set(true, "GPU_KERNEL", "use GFX_UNROLL");
    if (is_amd && get_environment_variable("HSA_ENABLE_SDMA") == "0")
        warnings.emplace_back("with HSA_ENABLE_SDMA=0 the runtime runs DMA transfers as kernels");
    return warnings;
}

}  // namespace

MeasurementOptions make_measurement_options(const EnvironmentVariables& variables) {
    MeasurementOptions measurement;
    const int iteration_count = variables.get_integer("NUM_ITERATIONS");
    if (iteration_count == 0)
        throw make_variable_error("NUM_ITERATIONS", "0 would never end",
                                  "give a count, or seconds as a negative number");
    if (iteration_count > 0) measurement.sampling.sample_count = iteration_count;
    if (iteration_count < 0) measurement.sampling.duration = Seconds{-iteration_count};
    measurement.sampling.pass_count = variables.get_integer("NUM_SUBITERATIONS");
    measurement.sampling.warmup_count = variables.get_integer("NUM_WARMUPS");

    const int validation = variables.get_integer("ALWAYS_VALIDATE");
    measurement.verify = validation > 0 ? VerifyMode::each : VerifyMode::once;
    if (validation < 0) measurement.verify = VerifyMode::off;
    measurement.offset = get_aligned_size(variables, "BYTE_OFFSET", 4);
    measurement.engine.slice_unit = get_aligned_size(variables, "BLOCK_BYTES", 4);
    (void)get_aligned_size(variables, "GFX_BLOCK_SIZE", 64);
    if (variables.is_set("FILL_PATTERN"))
        measurement.fill_words = variables.parse_variable("FILL_PATTERN", parse_fill_pattern);
    if (variables.is_set("CU_MASK"))
        measurement.engine.processor_mask = variables.parse_variable("CU_MASK", parse_cu_mask);
    measurement.engine.use_direct_dma = variables.is_enabled("USE_HSA_DMA");
    measurement.keeps_processors = variables.is_enabled("SHOW_ITERATIONS");

    auto& [min_count, max_count] = measurement.worker_count_range;
    min_count = variables.get_integer("MIN_VAR_SUBEXEC");
    if (variables.is_enabled("MAX_VAR_SUBEXEC")) max_count = variables.get_integer("MAX_VAR_SUBEXEC");
    if (max_count && max_count < min_count)
        throw make_variable_error("MAX_VAR_SUBEXEC", "the value is below MIN_VAR_SUBEXEC", "raise it");
    if (variables.get_integer("SWEEP_MAX_POW2") < variables.get_integer("SWEEP_MIN_POW2"))
        throw make_variable_error("SWEEP_MAX_POW2", "the value is below SWEEP_MIN_POW2", "raise it");
    return measurement;
}

Machine open_renumbered_machine(const EnvironmentVariables& variables, MachineOptions options) {
    Machine machine = open_machine(options, {}, get_session_state());
    auto gpus = to_vector(machine.get_accelerators(), &Device::get_info);
    if (variables.is_enabled("USE_PCIE_INDEX") &&
        !std::ranges::is_sorted(gpus, {}, &DeviceInfo::pci_address)) {
        std::ranges::sort(gpus, {}, &DeviceInfo::pci_address);
        options.gpus = to_vector(gpus, [](const DeviceInfo& gpu) { return GpuSelector(gpu.physical_index); });
        machine = open_machine(options, {}, get_session_state());
    }
    require_within_limit(variables, "NUM_CPU_DEVICES", machine.get_node_count(), "NUMA nodes");
    require_within_limit(variables, "NUM_GPU_DEVICES", machine.get_accelerator_count(), "GPUs");
    if (const auto count = variables.find_integer("NUM_GPU_DEVICES"))
        machine.truncate_devices(DeviceKind::gpu, *count);
    return machine;
}

std::vector<std::string> apply_machine_variables(EnvironmentVariables& variables, const Machine& machine,
                                                 MeasurementOptions& measurement) {
    const DeviceInfo gpu = machine.get_accelerators().empty() ? DeviceInfo{.processor_count = 1}
                                                              : machine.get_accelerator(0).get_info();
    variables.set_default("NUM_CPU_DEVICES", machine.get_node_count());
    variables.set_default("NUM_GPU_DEVICES", machine.get_accelerator_count());
    variables.set_default("NUM_GPU_SE", variables.is_enabled("USE_GPU_DMA") ? 1 : gpu.processor_count);
    variables.set_default("SWEEP_SEED",
                          static_cast<int>(std::time(nullptr) % std::numeric_limits<int>::max()));

    const auto is_set = [&](const char* name) { return variables.is_set(name); };
    if (!machine.get_accelerators().empty() && std::ranges::any_of(kernel_variables, is_set))
        apply_kernel_variables(variables, gpu, measurement.engine);
    std::vector<int>& mask = measurement.engine.processor_mask;
    if (!has_amd_gpus(machine)) mask.clear();
    if (!mask.empty() && std::ranges::max(mask) >= gpu.processor_count) {
        throw make_variable_error("CU_MASK", fmt::format("there is no CU {}", std::ranges::max(mask)),
                                  fmt::format("use CUs 0 to {}", gpu.processor_count - 1));
    }
    (void)parse_chiplet_table(variables, gpu.chiplet_count > 1 ? gpu.chiplet_count : max_dma_queue + 1);
    return list_ineffective_variables(variables, machine, gpu);
}

void assign_chiplets(const EnvironmentVariables& variables, const Machine& machine, Test& test) {
    for (Transfer& transfer : test.transfers) {
        EngineId& engine = transfer.engine;
        if (engine.kind == EngineKind::dma) continue;
        const int chiplet_count = machine.resolve_device(engine).get_info().chiplet_count;
        const bool is_filtered = chiplet_count > 1 && variables.is_enabled("USE_XCC_FILTER");
        if (!is_filtered) engine.queue.reset();
        if (!is_filtered || engine.queue) continue;

        engine.queue = static_cast<int>(std::random_device{}() % static_cast<unsigned>(chiplet_count));
        if (transfer.destinations.empty() ||
            device_kind(transfer.destinations.front().kind) != DeviceKind::gpu)
            continue;
        const auto table = parse_chiplet_table(variables, chiplet_count);
        const int entry =
            engine.index * machine.get_accelerator_count() + transfer.destinations.front().index;
        if (entry < std::ssize(table)) engine.queue = table[static_cast<std::size_t>(entry)];
    }
}

}  // namespace ferry::cli::transferbench
