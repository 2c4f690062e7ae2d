#include "cli/transferbench/entry_point.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <limits>

#include "backends/registry.h"
#include "cli/environment.h"
#include "cli/errors.h"
#include "cli/transferbench/commands.h"
#include "cli/transferbench/layouts.h"
#include "commands/presets/presets.h"
#include "core/strings.h"
#include "plan/format.h"
#include "plan/parse.h"
#include "plan/sizes.h"
#include "plan/validate.h"
#include "platform/files.h"

namespace ferry::cli::transferbench {
namespace {

struct Preset {
    const char* name;
    void (*run)(TransferBenchRunner&, ArgumentList&);
    PresetId equivalent;  ///< the ferry preset with the same number of transfers per GPU
    const char* usage;
};

constexpr std::array all_presets{
    Preset{"a2a", run_a2a, PresetId::a2a, "[CUs=4]: every GPU to every other at once"},
    Preset{"healthcheck", run_healthcheck, PresetId::a2a, "each GPU's links against limits"},
    Preset{"one2all", run_one2all, PresetId::pcopy, "one GPU with each subset of its peers; see SWEEP_*"},
    Preset{"p2p", run_p2p, PresetId::p2p, "each CPU and GPU to each, unidirectional and bidirectional"},
    Preset{"pcopy", run_pcopy, PresetId::pcopy,
           "[CUs=8] [GPU=0] [min=1] [max=all]: one GPU copies to each subset of its peers"},
    Preset{"rsweep", run_rsweep, PresetId::rsweep, "[CUs=4] [threads=4]: random sets of transfers"},
    Preset{"rwrite", run_rwrite, PresetId::rwrite,
           "[CUs=8] [GPU=0] [min=1] [max=3]: one GPU writes to each subset of its peers"},
    Preset{"scaling", run_scaling, PresetId::scaling,
           "[max CUs=32] [GPU=0]: one GPU to each device, by CU count"},
    Preset{"schmoo", run_schmoo, PresetId::schmoo,
           "[local=0] [remote=1] [max CUs=32]: read, write and copy, by CU count"},
    Preset{"sweep", run_sweep, PresetId::sweep, "[CUs=4] [threads=4]: all sets of transfers, smallest first"},
};

std::string format_usage(const std::string& program) {
    std::string text = fmt::format(
        "{}\n{:=<40}\nUsage: {} config <N>\n  config: a file of tests, or one of these, with its arguments "
        "after N:\n",
        get_version_line(), "", escape_control_characters(program));
    text += fmt::format("    {:<11} - one line of a config file\n", "cmdline");
    for (const Preset& preset : all_presets)
        text += fmt::format("    {:<11} - {}\n", preset.name, preset.usage);
    return text +
           "  N     : bytes in each transfer, a multiple of 4, with an optional K, M or G [64M]; 0 sweeps "
           "the "
           "sizes\n\n" +
           format_variables_help();
}

std::string read_config(const std::string& name) {
    std::error_code ignored;
    if (name == "-" || std::filesystem::exists(name, ignored) || name.contains('.') || name.contains('/'))
        return read_input_file(name, max_plan_text_size);
    std::vector<std::string> names{"cmdline"};
    for (const Preset& preset : all_presets) names.emplace_back(preset.name);
    throw Error(ErrorCode::bad_input, "there is no preset or file " + quote(name), suggest_name(name, names));
}

/// Rejects an unsupported transfer before any test has run.
void require_runnable(const Plan& plan, const Machine& machine) {
    for (const Test& test : plan.tests) {
        for (const Transfer& transfer : test.transfers) {
            if (const SupportResult support = machine.check_support(transfer); !support)
                throw ParseError(transfer.engine.column, support.error(), "")
                    .with_location(plan.origin, test.line);
        }
    }
}

void warn_about_unused_arguments(ArgumentList& arguments) {
    for (const std::string& argument : arguments.take_remaining())
        print_warning(fmt::format("the argument {} is not used", quote(argument)));
}

int run_config(const std::string& name, EnvironmentVariables variables, ArgumentList& arguments) {
    const bool is_inline = name == "cmdline";
    std::vector<std::string> parse_warnings;
    Plan plan = parse_plan(
        is_inline ? fmt::format("{}", fmt::join(arguments.take_remaining(), " ")) : read_config(name), name,
        [&](const Error& error) {
            parse_warnings.push_back(fmt::format("{}; this is ignored", error.what()));
        });
    apply_sizes(plan, arguments.get_sizes(variables));
    TransferBenchRunner runner(std::move(variables), get_max_transfers_per_gpu(plan), false);
    bind_to_machine(plan, runner.get_machine());
    require_runnable(plan, runner.get_machine());

    runner.print_header();
    std::ranges::for_each(parse_warnings, print_warning);
    warn_about_unused_arguments(arguments);
    const bool is_csv = runner.get_variables().is_csv();
    if (is_csv) print(csv_header);
    auto comment = is_csv ? plan.remarks.end() : plan.remarks.begin();
    const auto print_comments_before = [&](int line) {
        for (; comment != plan.remarks.end() && comment->line < line; ++comment) print(comment->text + '\n');
    };
    int test_number = 0;
    runner.run_tests(plan.tests, [&](const Test& test) {
        print_comments_before(test.line);
        return is_inline ? 1 : ++test_number;
    });
    if (!runner.is_stopped()) print_comments_before(std::numeric_limits<int>::max());
    return runner.get_exit_status();
}

int dispatch_command(const std::string& program, std::span<const std::string> command_line) {
    EnvironmentVariables variables;
    if (command_line.empty() || command_line.front() == "--help" || command_line.front() == "-h") {
        const bool is_csv = variables.is_csv();
        const TransferBenchRunner runner(std::move(variables), 1, true);
        print((is_csv ? "" : format_usage(program)) + format_topology(runner.get_machine(), is_csv));
        runner.print_run_warnings();
        return exit_success;
    }
    ArgumentList arguments(command_line.subspan(1));
    const auto* const preset = std::ranges::find(all_presets, command_line.front(), &Preset::name);
    if (preset == all_presets.end()) return run_config(command_line.front(), std::move(variables), arguments);

    MachineOptions machine;
    RunContext unused;
    read_environment(machine, unused);
    TransferBenchRunner runner(std::move(variables),
                               get_max_transfers_per_gpu(preset->equivalent, estimate_gpu_count(machine)),
                               preset->run == run_healthcheck);
    preset->run(runner, arguments);
    warn_about_unused_arguments(arguments);
    return runner.get_exit_status();
}

}  // namespace

ArgumentList::ArgumentList(std::span<const std::string> arguments) {
    if (arguments.empty()) return;
    at_place("N", [&] { check_word_multiple(size_ = parse_size(arguments.front())); });
    remaining_ = arguments.subspan(1);
}

Bytes ArgumentList::get_size() const {
    if (size_ > Bytes{}) return size_;
    throw Error(ErrorCode::bad_input, "N: this preset takes one size, not 0",
                "ferry preset takes a range, such as --size 1K..512M");
}

std::vector<Bytes> ArgumentList::get_sizes(const EnvironmentVariables& variables) const {
    if (size_ > Bytes{}) return {size_};
    const auto get_power_of_two = [&](const char* name) {
        return Bytes{std::uint64_t{1} << static_cast<unsigned>(variables.get_integer(name))};
    };
    return make_size_sweep(get_power_of_two("SWEEP_MIN_POW2"),
                           get_power_of_two("SWEEP_MAX_POW2") * 2 - word_size,
                           variables.get_integer("SAMPLING_FACTOR"));
}

int ArgumentList::take_integer(const char* description, int min_value, int max_value, int default_value) {
    if (remaining_.empty()) return default_value;
    return at_place(description, [&] {
        return parse_integer(std::exchange(remaining_, remaining_.subspan(1)).front(), min_value, max_value);
    });
}

int run_program(const std::string& program, std::span<const std::string> arguments) try {
    return dispatch_command(program, arguments);
} catch (const Error& error) {
    print_error(error.message());
    if (error.code() == ErrorCode::interrupted) return exit_interrupted;
    const bool has_device_failed = error.code() == ErrorCode::failed || error.code() == ErrorCode::timeout;
    return has_device_failed ? exit_device_failed : exit_bad_or_corrupt;
}

}  // namespace ferry::cli::transferbench
