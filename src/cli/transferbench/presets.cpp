// The presets that print a matrix.

#include <fmt/format.h>

#include <ranges>

#include "cli/transferbench/commands.h"
#include "cli/transferbench/layouts.h"
#include "cli/transferbench/translate.h"
#include "commands/presets/sweep.h"
#include "core/strings.h"
#include "plan/format.h"
#include "platform/files.h"

namespace ferry::cli::transferbench {
namespace {

using presets::FanOutConfig;

TransferOptions make_transfer_options(const EnvironmentVariables& variables, int worker_count) {
    return {.gpu_engine = variables.is_enabled("USE_GPU_DMA") ? EngineKind::dma : EngineKind::kernel,
            .gpu_worker_count = worker_count,
            .cpu_worker_count = variables.get_integer("NUM_CPU_SE"),
            .is_fine_grained = variables.is_enabled("USE_FINE_GRAIN"),
            .is_remote_read = variables.is_enabled("USE_REMOTE_READ")};
}

const char* get_gpu_executor_name(const TransferOptions& options) {
    return options.gpu_engine == EngineKind::dma ? "DMA" : "GFX";
}

int get_last_gpu_index(const Machine& machine, std::size_t required_count, const char* preset) {
    const std::size_t gpu_count = machine.get_accelerators().size();
    if (gpu_count >= required_count) return machine.get_accelerator_count() - 1;
    const char* hint = "use ferry preset, or alias one GPU twice with FERRY_GPUS=0,0";
    throw Error(ErrorCode::unavailable,
                fmt::format("{} needs at least {}", preset, format_count(required_count, "GPU")),
                gpu_count == 0 ? machine.get_no_gpu_hint() : hint);
}

/// Runs `prototype` at each of `sizes`, and prints a heading and a table for each.
void run_size_sweep(TransferBenchRunner& runner, const std::vector<Bytes>& sizes, const Matrix& prototype,
                    const auto& format_heading, const auto& format_table) {
    Matrix largest = prototype;
    largest.prepare_tests(runner.get_machine(), sizes.back());
    runner.reserve_memory(largest.get_tests());
    for (const Bytes size : sizes) {
        if (runner.is_stopped()) break;
        print(format_heading(size.count));
        if (Matrix matrix = prototype; runner.measure_matrix(matrix, size)) print(format_table(matrix));
    }
}

presets::AllToAllConfig parse_a2a_mode(const std::string& mode) {
    const auto counts = split_string(mode, ':');
    if (counts.size() != 2) {
        const int number = parse_integer(mode, 0, 2);
        return {number == 2 ? 0U : 1U, number == 1 ? 0U : 1U};
    }
    const auto parse_count = [](std::string_view text) {
        return static_cast<std::size_t>(parse_integer(text, 0, max_buffers_per_side));
    };
    return {parse_count(counts[0]), parse_count(counts[1])};
}

void run_fan_out(TransferBenchRunner& runner, const std::vector<Bytes>& sizes, TransferOptions options,
                 const FanOutConfig& config, const auto& format_heading) {
    const int worker_count = options.gpu_worker_count.value_or(1);
    if (options.gpu_engine == EngineKind::dma) options.gpu_worker_count = 1;
    // A single GPU is its own peer.
    const auto local_gpu =
        runner.get_machine().get_accelerator_count() > 1 ? std::optional(config.local_gpu) : std::nullopt;
    const Matrix prototype = presets::make_fan_out_matrix(runner.get_machine(), options, config);
    run_size_sweep(runner, sizes, prototype, format_heading, [&](const Matrix& matrix) {
        return format_fan_out_table(matrix, local_gpu, worker_count, runner.get_variables().is_csv());
    });
}

/// Runs rwrite or, if `is_copy`, pcopy.
void run_fan_out_preset(TransferBenchRunner& runner, ArgumentList& arguments, bool is_copy) {
    const EnvironmentVariables& variables = runner.get_variables();
    const int last_gpu = get_last_gpu_index(runner.get_machine(), 2, is_copy ? "pcopy" : "rwrite");
    const int worker_count = arguments.take_integer("CU count", 1, max_workers, 8);
    TransferOptions options = make_transfer_options(variables, worker_count);
    if (is_copy) options.is_remote_read = false;
    if (!is_copy) options.gpu_engine = EngineKind::kernel;
    const bool is_dma = options.gpu_engine == EngineKind::dma;
    FanOutConfig config =
        is_copy ? presets::make_parallel_copy_config(options) : presets::make_remote_write_config(options);
    config.local_gpu = arguments.take_integer("source GPU", 0, last_gpu, 0);
    config.min_peer_count = arguments.take_integer("min GPU count", 1, last_gpu, 1);
    const int default_max_count = std::max(config.min_peer_count, is_copy ? last_gpu : std::min(last_gpu, 3));
    const int max_count =
        arguments.take_integer("max GPU count", config.min_peer_count, max_workers, default_max_count);
    config.max_peer_count = max_count;
    if (is_dma && has_amd_gpus(runner.get_machine()) &&
        max_count > variables.find_integer("GPU_MAX_HW_QUEUES").value_or(max_workers))
        throw Error(ErrorCode::bad_input,
                    fmt::format("GPU_MAX_HW_QUEUES: expected at least {}, one per DMA transfer", max_count),
                    "raise or unset the variable");
    runner.print_header(
        is_copy ? variables.format_section("Parallel-copy", {"USE_FINE_GRAIN", "USE_GPU_DMA"})
                : variables.format_section("Remote-Write", {"USE_FINE_GRAIN", "USE_REMOTE_READ"}));
    const char* verb = options.is_remote_read ? "read" : "write";
    std::string executor = fmt::format("{} CUs", worker_count);
    if (is_copy) executor = is_dma ? "DMA" : "GFX (" + executor + ')';
    run_fan_out(runner, arguments.get_sizes(variables), options, config, [&](std::uint64_t bytes) {
        return fmt::format("Bytes to {}: {} from GPU {} using {} [Sweeping {} to {} parallel writes]\n",
                           is_copy ? "copy" : verb, bytes, config.local_gpu, executor, config.min_peer_count,
                           max_count);
    });
}

std::string format_one2all_heading(const FanOutConfig& config, EngineKind engine) {
    const auto format_operand = [&](std::optional<MemoryKind> kind, bool is_peer_side) {
        return kind ? to_string(Memory{*kind, is_peer_side ? wildcard : config.local_gpu}) : "N";
    };
    return fmt::format("Executing ({} -> {} -> {})\n", format_operand(config.source, config.is_inbound),
                       to_string(EngineId{engine, config.local_gpu}),
                       format_operand(config.destination, !config.is_inbound));
}

}  // namespace

void run_p2p(TransferBenchRunner& runner, ArgumentList& arguments) {
    const EnvironmentVariables& variables = runner.get_variables();
    const Bytes size = arguments.get_size();
    const TransferOptions options = make_transfer_options(variables, variables.get_integer("NUM_GPU_SE"));
    runner.print_header(variables.format_section(
        "P2P", {"NUM_CPU_SE", "NUM_GPU_SE", "P2P_MODE", "USE_FINE_GRAIN", "USE_GPU_DMA", "USE_REMOTE_READ"}));
    print(fmt::format("Bytes Per Direction{}{}\n", variables.is_csv() ? ',' : ' ', size.count));
    for (const bool is_bidirectional : {false, true}) {
        if (variables.get_integer("P2P_MODE") == (is_bidirectional ? 1 : 2)) continue;
        using enum Directionality;
        Matrix matrix = presets::make_p2p_matrix(runner.get_machine(), options,
                                                 is_bidirectional ? bidirectional : unidirectional, false);
        if (!runner.measure_matrix(matrix, size)) break;
        print(fmt::format("{}directional copy peak bandwidth GB/s [{}] (GPU-Executor: {})\n",
                          is_bidirectional ? "Bi" : "Uni",
                          options.is_remote_read ? "Remote read / Local write" : "Local read / Remote write",
                          get_gpu_executor_name(options)));
        print(format_p2p_table(matrix, runner.get_machine().get_nodes().size(), is_bidirectional, variables));
    }
}

void run_a2a(TransferBenchRunner& runner, ArgumentList& arguments) {
    const EnvironmentVariables& variables = runner.get_variables();
    const Bytes size = arguments.get_size();
    const int worker_count =
        arguments.take_integer("CU count", 1, max_workers, variables.get_integer("NUM_SUB_EXEC"));
    const TransferOptions options = make_transfer_options(variables, worker_count);
    presets::AllToAllConfig config = variables.parse_variable("A2A_MODE", parse_a2a_mode);
    config.is_direct_only = variables.is_enabled("A2A_DIRECT");
    Matrix matrix = presets::make_all_to_all_matrix(runner.get_machine(), options, config);
    matrix.prepare_tests(runner.get_machine(), size);

    runner.print_header(variables.format_section(
        "AllToAll", {"A2A_DIRECT", "A2A_MODE", "USE_FINE_GRAIN", "USE_REMOTE_READ"}));
    print(fmt::format(
        "GPU-{} All-To-All benchmark:\n{:=<26}\n- Copying {} bytes between {} pairs of GPUs "
        "using {} CUs ({} Transfers)\n",
        get_gpu_executor_name(options), "", size.count, config.is_direct_only ? "directly connected" : "all",
        worker_count, matrix.get_tests().empty() ? 0 : matrix.get_tests().front().transfers.size()));
    if (matrix.get_tests().empty())
        return print_warning(
            "no two GPUs are directly connected, so nothing was measured; A2A_DIRECT=0 selects all pairs");
    if (variables.is_enabled("HIDE_ENV")) {
        runner.measure_matrix(matrix, size);
    } else {
        matrix.run_tests([&](auto tests, const auto& on_result) {
            runner.run_tests(tests, [](const Test&) { return 0; }, on_result);
        });
    }
    if (!matrix.get_results().empty() && find_worst_transfer(matrix.get_results().front().transfers).is_ok())
        print(format_a2a_table(matrix, variables.is_csv()));
}

void run_scaling(TransferBenchRunner& runner, ArgumentList& arguments) {
    const EnvironmentVariables& variables = runner.get_variables();
    const std::vector sizes{arguments.get_size()};
    const int max_worker_count = arguments.take_integer("max CU count", 1, max_workers, 32);
    const int last_gpu = get_last_gpu_index(runner.get_machine(), 1, "scaling");
    const int gpu = arguments.take_integer("GPU", 0, last_gpu, variables.get_integer("LOCAL_IDX"));
    const Matrix prototype = presets::make_scaling_matrix(runner.get_machine(), gpu, max_worker_count);
    runner.print_header();
    const auto format_heading = [&](std::uint64_t bytes) {
        return fmt::format(
            "GPU-GFX Scaling benchmark:\n{:=<26}\n- Copying {} bytes from GPU {} to other devices\n- All "
            "numbers reported as GB/sec\n\n",
            "", bytes, gpu);
    };
    run_size_sweep(runner, sizes, prototype, format_heading, [&](const Matrix& matrix) {
        return format_scaling_table(matrix, runner.get_machine().get_nodes().size(), variables.is_csv());
    });
}

void run_schmoo(TransferBenchRunner& runner, ArgumentList& arguments) {
    const EnvironmentVariables& variables = runner.get_variables();
    const int last_gpu = get_last_gpu_index(runner.get_machine(), 2, "schmoo");
    const int local = arguments.take_integer("local GPU", 0, last_gpu, variables.get_integer("LOCAL_IDX"));
    const int remote = arguments.take_integer("remote GPU", 0, last_gpu, variables.get_integer("REMOTE_IDX"));
    const int max_worker_count = arguments.take_integer("max CU count", 1, max_workers, 32);
    const Matrix prototype =
        presets::make_schmoo_matrix(runner.get_machine(), make_transfer_options(variables, max_worker_count),
                                    local, remote, max_worker_count);
    runner.print_header(variables.format_section("Schmoo", {"USE_FINE_GRAIN"}));
    const auto format_heading = [&](std::uint64_t bytes) {
        return fmt::format("Bytes to transfer: {} Local GPU: {} Remote GPU: {}\n", bytes, local, remote);
    };
    run_size_sweep(runner, arguments.get_sizes(variables), prototype, format_heading, format_schmoo_table);
}

void run_rwrite(TransferBenchRunner& runner, ArgumentList& arguments) {
    run_fan_out_preset(runner, arguments, false);
}
void run_pcopy(TransferBenchRunner& runner, ArgumentList& arguments) {
    run_fan_out_preset(runner, arguments, true);
}

void run_one2all(TransferBenchRunner& runner, ArgumentList& arguments) {
    EnvironmentVariables& variables = runner.get_variables();
    const std::vector sizes{arguments.get_size()};
    const int gpu_count = get_last_gpu_index(runner.get_machine(), 2, "one2all") + 1;
    for (const char* name : {"SWEEP_SRC", "SWEEP_EXE", "SWEEP_DST"}) variables.set_default(name, "G");
    variables.set_default("SWEEP_MAX", gpu_count);
    variables.set_default("NUM_GPU_SE", 4);
    const auto sources = variables.parse_variable("SWEEP_SRC", presets::parse_memory_kinds);
    const auto engines = variables.parse_variable("SWEEP_EXE", presets::parse_engine_kinds);
    const auto destinations = variables.parse_variable("SWEEP_DST", presets::parse_memory_kinds);
    if (std::ranges::contains(engines, EngineKind::cpu))
        throw Error(ErrorCode::bad_input, "SWEEP_EXE: one2all runs on a GPU", "use G or D");

    runner.print_header(variables.format_section(
        "One-To-All", {"NUM_GPU_DEVICES", "NUM_GPU_SE", "EXE_INDEX", "SWEEP_DIR", "SWEEP_DST", "SWEEP_EXE",
                       "SWEEP_MAX", "SWEEP_MIN", "SWEEP_SRC"}));
    FanOutConfig config{
        .local_gpu = variables.get_integer("EXE_INDEX"),
        .is_inbound = variables.is_enabled("SWEEP_DIR"),
        .min_peer_count = variables.get_integer("SWEEP_MIN"),
        .max_peer_count = variables.is_enabled("SWEEP_MAX") ? variables.get_integer("SWEEP_MAX") : gpu_count};
    for (const auto& [source, engine, destination] :
         std::views::cartesian_product(sources, engines, destinations)) {
        if (engine == EngineKind::dma ? !source || !destination : !source && !destination) continue;
        config.source = source;
        config.destination = destination;
        run_fan_out(runner, sizes, {engine, variables.get_integer("NUM_GPU_SE")}, config,
                    [&](std::uint64_t /*bytes*/) { return format_one2all_heading(config, engine); });
    }
}

}  // namespace ferry::cli::transferbench
