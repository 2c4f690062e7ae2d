#include "cli/nvbandwidth/entry_point.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/registry.h"
#include "cli/cli11.h"
#include "cli/environment.h"
#include "cli/errors.h"
#include "cli/nvbandwidth/output.h"
#include "cli/option_group.h"
#include "cli/progress.h"
#include "cli/signals.h"
#include "core/containers.h"
#include "core/strings.h"
#include "platform/files.h"

namespace ferry::cli::nvbandwidth {
namespace {

constexpr Bytes default_buffer_size = 512_MiB;

struct Options : OutputOptions {
    Bytes buffer_size = default_buffer_size;
    std::vector<std::string> cases{};
    std::vector<std::string> prefixes{};
    SamplingOptions sampling{};
    bool should_list = false;
    bool skips_verification = false;
    bool is_affinity_disabled = false;
    bool uses_mean = false;
};

/// nvbandwidth accepts any unambiguous prefix of a long option, and CLI11 does not.
std::string expand_abbreviation(const CLI::App& app, const std::string& argument) {
    const std::size_t end = std::min(argument.find('='), argument.size());
    if (!argument.starts_with("--") || end == 2) return argument;
    const auto matches = app.get_options([&](const CLI::Option* option) {
        return option->get_lnames().front().starts_with(argument.substr(2, end - 2));
    });
    return matches.size() == 1 ? "--" + matches.front()->get_lnames().front() + argument.substr(end)
                               : argument;
}

/// Returns nullopt after printing the help, if `arguments` request it. Throws Error.
std::optional<Options> parse_options(std::span<const std::string> arguments) {
    Options options;
    CLI::App app(format_version_lines() + "nvbandwidth's test cases, measured by ferry.", "nvbandwidth");
    OptionGroup group(app, "Options");
    group.add_integer("-b,--bufferSize", 1, static_cast<int>(max_size.count / (1_MiB).count),
                      "MiB per copy [512]",
                      [&](int size) { options.buffer_size = 1_MiB * static_cast<std::uint64_t>(size); });
    group.add_flag("-l,--list", options.should_list, "list the test cases");
    app.add_option("-t,--testcase", options.cases, "run these cases, by name or index")->type_name("CASE");
    app.add_option("-p,--testcasePrefixes", options.prefixes, "run the cases with these prefixes")
        ->type_name("PREFIX");
    group.add_flag("-v,--verbose", options.is_verbose,
                   "also print each sample, and each matrix's min, max and mean");
    group.add_flag("-s,--skipVerification", options.skips_verification, "do not verify the data");
    group.add_flag("-d,--disableAffinity", options.is_affinity_disabled,
                   "allocate host memory by the process's NUMA policy, not near each GPU");
    group.add_integer("-i,--testSamples", 1, max_sample_count, "samples per result [until it is stable]",
                      [&](int count) { options.sampling.sample_count = count; });
    group.add_flag("-m,--useMean", options.uses_mean, "report the mean of the samples, not the median");
    group.add_flag("-j,--json", options.is_json, "print JSON");
    group.add_integer("--loopCount", 1, max_pass_count, "copies per sample [enough for 1 ms]",
                      [&](int count) { options.sampling.pass_count = count; });
    group.add_flag("--perfFormatter", options.prints_perf_lines,
                   "print &&&& PERF lines instead of SUM lines");

    const auto expand_argument = std::bind_front(expand_abbreviation, std::cref(app));
    if (!parse_arguments(app, to_vector(arguments, expand_argument))) return std::nullopt;
    return options;
}

/// `test_case` is null if `selector` names no case.
struct SelectedCase {
    std::string selector;
    const TestCase* test_case = nullptr;
    std::optional<Matrix> matrix{};
};

std::vector<std::string> list_case_names() { return to_vector(get_test_cases(), &TestCase::name); }

/// `selector` is a name or an index.
const TestCase* find_case(const std::string& selector) {
    const std::vector<TestCase>& cases = get_test_cases();
    const std::int64_t index =
        to_integer(selector).value_or(std::ranges::find(cases, selector, &TestCase::name) - cases.begin());
    return index >= 0 && index < std::ssize(cases) ? &cases[static_cast<std::size_t>(index)] : nullptr;
}

std::string describe_unknown_case(const std::string& selector) {
    if (to_integer(selector))
        return fmt::format("there is no test case {}; expected an index from 0 to {}", selector,
                           get_test_cases().size() - 1);
    return fmt::format("there is no test case {}; {}", quote(selector),
                       selector.starts_with("multinode_") ? "run multi-node cases with ferry-fleet --case"
                                                          : suggest_name(selector, list_case_names()));
}

std::vector<SelectedCase> select_cases(const Options& options) {
    if (!options.cases.empty() && !options.prefixes.empty())
        throw Error(ErrorCode::bad_input, "--testcase and --testcasePrefixes are mutually exclusive");
    std::vector<SelectedCase> selection;
    selection.reserve(get_test_cases().size());
    for (const std::string& selector : options.cases) selection.push_back({selector, find_case(selector)});
    if (!selection.empty()) return selection;
    for (const TestCase& test_case : get_test_cases()) {
        const auto matches_prefix = [&](const auto& prefix) { return test_case.name.starts_with(prefix); };
        if (options.prefixes.empty() || std::ranges::any_of(options.prefixes, matches_prefix))
            selection.push_back({test_case.name, &test_case});
    }
    if (selection.empty())
        throw Error(ErrorCode::bad_input, "no test case begins with " + quote(options.prefixes.front()),
                    suggest_name(options.prefixes.front(), list_case_names()));
    return selection;
}

void print_case_list() {
    std::string text = format_version_lines() + "Index, Name:\n\tDescription\n=======================\n";
    for (int index = 0; const TestCase& test_case : get_test_cases())
        text += fmt::format("{}, {}:\n\t{}\n\n", index++, test_case.name, test_case.description);
    print(text);
}

int run_cases(const Options& options, Output& output) {
    std::vector<SelectedCase> selection = select_cases(options);
    MachineOptions machine_options;
    RunContext context{get_stop_token(), make_progress_bar()};
    context.timeout *= std::max(1, options.sampling.pass_count.value_or(1) / 16);
    read_environment(machine_options, context);
    set_gpu_queue_count(machine_options, std::max(2, estimate_gpu_count(machine_options) - 1));
    start_signal_thread();
    const Machine machine = open_machine(machine_options, {}, get_session_state());
    if (machine.get_accelerators().empty())
        throw Error(ErrorCode::unavailable, "every test case needs a GPU", machine.get_no_gpu_hint());
    std::vector<std::string> warnings = list_warnings(machine, context.fault);
    if (options.buffer_size < default_buffer_size)
        warnings.push_back(
            fmt::format("NOTE: buffers below the usual {} may fall short of the peak, or fit in a cache.",
                        to_string(default_buffer_size)));
    output.print_header(machine, warnings);

    const VerifyMode verify = options.skips_verification ? VerifyMode::off : VerifyMode::each;
    Runner runner(machine, {.sampling = options.sampling, .verify = verify}, context);
    std::size_t test_count = 0;
    for (SelectedCase& selected : selection) {
        if (selected.test_case == nullptr) continue;
        const Matrix& matrix = selected.matrix.emplace(make_case_matrix(
            *selected.test_case, machine, options.buffer_size, !options.is_affinity_disabled));
        runner.register_tests(matrix.get_tests());
        test_count += matrix.get_tests().size();
    }
    runner.set_planned_test_count(test_count);

    const auto run_case = [&](SelectedCase& selected) -> CaseResult {
        if (!selected.matrix)
            return {selected.selector, CaseOutcome::unknown, {describe_unknown_case(selected.selector)}};
        const TestCase& test_case = *selected.test_case;
        if (selected.matrix->get_tests().empty())
            return {
                test_case.name, CaseOutcome::waived, {test_case.name + " needs two GPUs with peer access"}};
        output.start_case(test_case.name);
        selected.matrix->run_tests(std::bind_front(&Runner::run_tests, &runner));
        erase_progress_bar();
        return make_case_result(test_case, *selected.matrix, options.uses_mean);
    };
    bool has_failure = false;
    for (SelectedCase& selected : selection) {
        if (runner.is_interrupted()) break;
        const CaseResult result = run_case(selected);
        has_failure |= result.outcome == CaseOutcome::failed || result.outcome == CaseOutcome::unknown;
        output.add_result(result);
    }
    output.finish_output();
    if (runner.is_interrupted()) return exit_interrupted;
    return has_failure ? exit_failed : exit_success;
}

}  // namespace

int run_program(std::span<const std::string> arguments) {
    std::unique_ptr<Output> output;
    try {
        const std::optional<Options> options = parse_options(arguments);
        if (options && options->should_list) print_case_list();
        if (!options || options->should_list) return exit_success;
        output = make_output(*options);
        return run_cases(*options, *output);
    } catch (const Error& error) {
        if (!output) output = make_output({});
        output->report_error(replace_option_names(error.message()));
        return exit_failed;
    }
}

}  // namespace ferry::cli::nvbandwidth
