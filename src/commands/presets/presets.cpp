#include "commands/presets/presets.h"

#include <fmt/format.h>

#include <set>

#include "commands/presets/sweep.h"
#include "commands/report_builder.h"
#include "commands/run.h"
#include "measure/result.h"
#include "plan/format.h"
#include "plan/validate.h"
#include "report/tables/presets.h"

namespace ferry {
namespace presets {
namespace {

struct NamedMatrix {
    std::string name;  ///< identifies rows in saved results, so it never changes
    Matrix matrix;
    std::string title = name;
};

const char* get_engine_label(const TransferOptions& options) {
    return options.gpu_engine == EngineKind::dma ? "by DMA" : "by kernel";
}

std::vector<NamedMatrix> make_p2p_matrices(const Machine& machine, const PresetOptions& options) {
    using enum Directionality;
    std::vector<NamedMatrix> matrices;
    if (options.directionality != bidirectional)
        matrices.push_back({fmt::format("Row to column, GPUs {}", get_engine_label(options.transfer)),
                            make_p2p_matrix(machine, options.transfer, unidirectional, true)});
    if (options.directionality != unidirectional)
        matrices.push_back({"Both ways at once, in total",
                            make_p2p_matrix(machine, options.transfer, bidirectional, true),
                            "Bidirectional, total"});
    return matrices;
}

NamedMatrix make_named_a2a_matrix(const Machine& machine, const PresetOptions& options) {
    // A read or a write must cross the link, so its engine is on the GPU that does not own the memory.
    TransferOptions transfer = options.transfer;
    if (options.mode != AllToAllMode::copy) transfer.is_remote_read = options.mode == AllToAllMode::read;
    const AllToAllConfig config{
        .source_count = options.mode == AllToAllMode::write ? 0U : 1U,
        .destination_count = options.mode == AllToAllMode::read ? 0U : 1U,
        .is_direct_only = !options.includes_all_pairs && machine.get_accelerator_count() > 1};
    return {fmt::format("All at once, row to column, {} {}", all_to_all_mode_names.get_name(options.mode),
                        get_engine_label(transfer)),
            make_all_to_all_matrix(machine, transfer, config)};
}

NamedMatrix make_named_fan_out_matrix(const Machine& machine, const PresetOptions& options) {
    TransferOptions transfer = options.transfer;
    transfer.gpu_worker_count = transfer.gpu_worker_count.value_or(8);
    const bool is_copy = options.id == PresetId::pcopy;
    FanOutConfig config = is_copy ? make_parallel_copy_config(transfer) : make_remote_write_config(transfer);
    config.local_gpu = options.local_gpu;
    config.min_peer_count = options.min_peer_count;
    config.max_peer_count = options.max_peer_count;
    const char* verb = transfer.is_remote_read ? "is read by" : "writes to";
    return {fmt::format("GPU {} {} each set of GPUs, {}", config.local_gpu, is_copy ? "copies to" : verb,
                        get_engine_label(transfer)),
            make_fan_out_matrix(machine, transfer, config)};
}

std::vector<NamedMatrix> make_matrices(const Machine& machine, const PresetOptions& options) {
    const int local = options.local_gpu;
    const int gpu_count = machine.get_accelerator_count();
    const std::string label = local < gpu_count ? get_label(machine.get_accelerator(local).get_info()) : "";
    if (options.id == PresetId::p2p) return make_p2p_matrices(machine, options);
    if (options.id == PresetId::a2a) return {make_named_a2a_matrix(machine, options)};
    if (options.id == PresetId::scaling)
        return {{label + " copies to each device, by worker count",
                 make_scaling_matrix(machine, local, options.max_worker_count)}};
    if (options.id != PresetId::schmoo) return {make_named_fan_out_matrix(machine, options)};

    std::optional<int> remote = options.remote_gpu;
    if (!remote && gpu_count > 1) remote = local == 0 ? 1 : 0;
    return {{label + (remote ? fmt::format(" with GPU {} as the remote", *remote) : "") + ", by worker count",
             make_schmoo_matrix(machine, options.transfer, local, remote, options.max_worker_count)}};
}

/// Returns nullopt unless `row` has one test, and that test spans several cells.
std::optional<AggregateResult> compute_row_aggregate(const Matrix& matrix, std::size_t row) {
    std::set<const TestResult*> tests;
    std::set<const TransferResult*> transfers;
    bool has_one_cell_per_test = true;
    for (std::size_t column = 0; column < matrix.get_column_labels().size(); ++column) {
        const TestResult* test = matrix.find_test_result({row, column});
        if (test == nullptr) continue;
        tests.insert(test);
        const auto cell_transfers = matrix.get_transfers({row, column});
        for (const TransferResult& transfer : cell_transfers) transfers.insert(&transfer);
        has_one_cell_per_test &= cell_transfers.size() == test->transfers.size();
    }
    if (tests.size() != 1 || has_one_cell_per_test) return std::nullopt;
    return compute_aggregate((*tests.begin())->transfers,
                             [&](const TransferResult& result) { return transfers.contains(&result); });
}

/// Adds a row for each cell of `matrix`, and a view of these rows.
void add_cell_rows(Table& table, const std::string& name, const std::string& title, const Matrix& matrix) {
    if (matrix.get_tests().empty()) return;
    const Bytes size = matrix.get_tests().front().transfers.front().bytes;
    for (std::size_t row = 0; row < matrix.get_row_labels().size(); ++row) {
        const std::optional<AggregateResult> aggregate = compute_row_aggregate(matrix, row);
        for (std::size_t column = 0; column < matrix.get_column_labels().size(); ++column) {
            const auto transfers = matrix.get_transfers({row, column});
            if (transfers.empty()) continue;
            Record& cell = table.rows.emplace_back();
            cell.set(keys::matrix, name)
                .set(keys::row, matrix.get_row_labels()[row])
                .set(keys::column, matrix.get_column_labels()[column])
                .set(keys::test, matrix.find_test_result({row, column})->number)
                .set(keys::engine, to_string(transfers.front().transfer.engine))
                .set(keys::bytes, size);
            add_result_fields(cell, transfers);
            if (aggregate) cell.set(keys::row_bytes_per_s, aggregate->get_rate());
        }
    }
    table.views.push_back(
        {.title = fmt::format("{}: GB/s at {}", title, to_string(size)),
         .filter = Record().set(keys::matrix, name).set(keys::bytes, size),
         .grid = Grid{.row_key = keys::row, .column_key = keys::column, .last_key = keys::row_bytes_per_s}});
}

/// For a `matrix` with a row for each worker count: adds each column's lowest count that saturates it.
void add_best_rows(Table& table, const Matrix& matrix) {
    for (std::size_t column = 0; column < matrix.get_column_labels().size(); ++column) {
        std::vector<Bandwidth> rates(matrix.get_row_labels().size());
        for (std::size_t row = 0; row < rates.size(); ++row) {
            for (const TransferResult& result : matrix.get_measured_transfers({row, column}))
                rates[row] = result.get_rate();
        }
        const auto best = matrix.get_measured_transfers({find_first_near_max(rates), column});
        if (best.empty()) continue;
        Record& row = table.rows.emplace_back();
        row.set(keys::column, matrix.get_column_labels()[column])
            .set(keys::bytes, best.front().transfer.bytes)
            .set(keys::workers, best.front().transfer.workers);
        add_result_fields(row, best);
    }
}

/// Adds the aggregate of each engine's transfers in `test`, and then that of all.
void add_engine_rows(Table& table, const TestResult& test) {
    const auto add_row = [&](const std::string& name, const std::optional<AggregateResult>& total) {
        if (!total) return;
        Record& row = table.rows.emplace_back();
        row.set(keys::test, test.number)
            .set(keys::engine, name)
            .set(keys::bytes, total->bytes)
            .set(keys::aliased, std::ranges::any_of(test.transfers, &TransferResult::is_aliased))
            .set(keys::bytes_per_s, total->get_rate())
            .set(keys::min_bytes_per_s, total->bytes / Seconds{total->span.max})
            .set(keys::max_bytes_per_s, total->bytes / Seconds{total->span.min})
            .set(keys::sum_bytes_per_s, total->sum_of_rates);
    };
    for (const auto& [engine, total] : compute_engine_aggregates(test.transfers))
        add_row(to_string(EngineId{engine.first, engine.second}), total);
    add_row("all", compute_aggregate(test.transfers));
}

Report build_preset_report(ReportBuilder& builder, PresetId id, std::optional<Table> cells = {}) {
    const Machine& machine = builder.get_machine();
    const bool uses_local_memory = id == PresetId::a2a || id == PresetId::rwrite || id == PresetId::pcopy;
    if (machine.get_accelerator_count() == 0)
        builder.add_finding({"left-out", Severity::info, "host",
                             "there is no GPU, so only transfers between NUMA nodes were run",
                             machine.get_no_gpu_hint()});
    if (machine.get_accelerator_count() == 1)
        builder.add_finding({"left-out", Severity::info, "host",
                             fmt::format("with one GPU, P2P transfers were omitted{}",
                                         uses_local_memory ? ", and local memory replaced the peer's" : ""),
                             "option 'gpus' 0,0 runs them on aliases of that GPU"});
    const char* noun = cells ? "cell" : "transfer";
    return builder.build_report("preset " + preset_names.get_name(id), std::move(cells), noun);
}

Report run_matrices(Runner& runner, const PresetOptions& options) {
    const std::vector<NamedMatrix> unsized = make_matrices(runner.get_machine(), options);
    std::size_t test_count = 0;
    for (const NamedMatrix& entry : unsized)
        test_count += entry.matrix.get_tests().size() * options.sizes.size();
    check_plan_size(test_count);
    std::vector<NamedMatrix> matrices;
    for (const Bytes size : options.sizes) {
        for (const NamedMatrix& entry : unsized) {
            Matrix& matrix = matrices.emplace_back(entry).matrix;
            matrix.prepare_tests(runner.get_machine(), size);
            runner.register_tests(matrix.get_tests());
        }
    }
    runner.set_planned_test_count(test_count);

    ReportBuilder builder(runner);
    Table cells = make_table(tables::cells);
    Table best =
        make_table(tables::best, {{.title = "Lowest worker count within 1% of the maximum bandwidth",
                                   .keys = {keys::column, keys::bytes, keys::workers, keys::bytes_per_s}}});
    Table engines = make_table(tables::engines,
                               {{.title = "Bandwidth per engine, from its first start to its last end",
                                 .keys = {keys::engine, keys::bytes, keys::bytes_per_s, keys::min_bytes_per_s,
                                          keys::max_bytes_per_s, keys::sum_bytes_per_s}}});
    const bool is_by_worker_count = options.id == PresetId::scaling || options.id == PresetId::schmoo;
    for (auto& [name, matrix, title] : matrices) {
        matrix.run_tests(std::bind_front(&ReportBuilder::run_tests, &builder));
        add_cell_rows(cells, name, title, matrix);
        if (is_by_worker_count) add_best_rows(best, matrix);
        if (options.id == PresetId::a2a && !matrix.get_results().empty())
            add_engine_rows(engines, matrix.get_results().front());
    }
    Report report = build_preset_report(builder, options.id, std::move(cells));
    if (is_by_worker_count) report.tables.insert(report.tables.begin() + 1, std::move(best));
    if (options.id == PresetId::a2a) report.tables.insert(report.tables.begin() + 1, std::move(engines));
    return report;
}

Report run_sweep(Runner& runner, const PresetOptions& options) {
    if (options.sizes.size() > 1)
        throw Error(ErrorCode::bad_input,
                    fmt::format("option 'size': a sweep takes 1 size, not {}", options.sizes.size()),
                    "option 'random_sizes' varies the size");
    const bool is_random = options.id == PresetId::rsweep;
    // The number of subsets is exponential, so the test count is always limited.
    const int default_limit = is_random ? 100 : 1000;
    const auto max_test_count = static_cast<std::size_t>(
        options.max_test_count.value_or(options.max_duration ? 100'000 : default_limit));
    Stopwatch stopwatch(*runner.get_machine().session);
    SweepGenerator sweep(runner.get_machine(), options.transfer, options.sweep,
                         is_random ? SweepOrder::random : SweepOrder::smallest_first);

    std::vector<Test> tests;
    std::size_t transfer_count = 0;
    std::optional<Test> next = sweep.generate_test(options.sizes.front());
    if (!next)
        throw Error(ErrorCode::unavailable,
                    "this machine supports no set of transfers within the bounds of the sweep",
                    "widen the bounds");
    while (next && tests.size() < max_test_count && transfer_count < max_transfers_per_plan) {
        transfer_count += tests.emplace_back(std::move(*next)).transfers.size();
        next = sweep.generate_test(options.sizes.front());
    }
    runner.register_tests(tests);
    runner.set_planned_test_count(tests.size());

    ReportBuilder builder(runner);
    std::size_t started_count = 0;
    while (started_count < tests.size() && !runner.should_stop() &&
           stopwatch.read_elapsed() < options.max_duration.value_or(Seconds::max())) {
        if (options.on_sweep_test) options.on_sweep_test(tests[started_count]);
        builder.run_tests({&tests[started_count++], 1});
    }
    if (!is_random && !runner.should_stop() && (next || started_count < tests.size())) {
        builder.add_finding(
            {"left-out", Severity::info, "host",
             fmt::format("the sweep stopped at its limit, after {}", format_count(started_count, "test")),
             "raise option 'max_test_count' or option 'max_duration', or narrow the sweep with "
             "option 'sources', option 'engines', option 'destinations' and option 'max_transfer_count'"});
    }
    Report report = build_preset_report(builder, options.id);
    if (is_random || options.sweep.has_random_sizes)
        report.settings.set(CountKey{"seed"}, options.sweep.seed);
    return report;
}

}  // namespace
}  // namespace presets

void validate_options(const PresetOptions& options) {
    constexpr int max_index = 9999;
    constexpr auto max_transfers = static_cast<int>(max_transfers_per_test);
    validate_sizes(options.sizes);
    validate_options(options.measurement);
    check_option_range("gpu_worker_count", options.transfer.gpu_worker_count.value_or(1), 1, max_workers);
    check_option_range("cpu_worker_count", options.transfer.cpu_worker_count, 1, max_workers);
    check_option_range("local_gpu", options.local_gpu, 0, max_index);
    check_option_range("remote_gpu", options.remote_gpu.value_or(0), 0, max_index);
    check_option_range("max_worker_count", options.max_worker_count, 1, max_workers);
    check_option_range("min_peer_count", options.min_peer_count, 1, max_index);
    check_option_range("max_peer_count", options.max_peer_count.value_or(1), 1, max_index);
    check_option_range("min_transfer_count", options.sweep.min_transfer_count, 1, max_transfers);
    check_option_range("max_transfer_count", options.sweep.max_transfer_count, 1, max_transfers);
    check_option_range("min_hop_count", options.sweep.min_hop_count, 0, max_index);
    check_option_range("max_hop_count", options.sweep.max_hop_count.value_or(0), 0, max_index);
    check_option_range("max_test_count", options.max_test_count.value_or(1), 1, max_sample_count);
    check_option_range("max_duration", options.max_duration.value_or(Seconds{}), Seconds{});
}

Report run_preset(const Machine& machine, const PresetOptions& options, const RunContext& context) {
    validate_options(options);
    Runner runner(machine, options.measurement, context);
    const bool is_sweep = options.id == PresetId::sweep || options.id == PresetId::rsweep;
    return is_sweep ? presets::run_sweep(runner, options) : presets::run_matrices(runner, options);
}

int get_max_transfers_per_gpu(PresetId id, int gpu_count) {
    switch (id) {
        case PresetId::p2p: return 2;
        case PresetId::scaling:
        case PresetId::schmoo: return 1;
        case PresetId::sweep:
        case PresetId::rsweep: return SweepOptions{}.max_transfer_count;
        default: return gpu_count;
    }
}

}  // namespace ferry
