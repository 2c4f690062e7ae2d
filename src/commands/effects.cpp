#include "commands/effects.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "backends/device_selector.h"
#include "commands/machine_info.h"
#include "commands/transfer_rows.h"
#include "measure/sampling.h"
#include "report/tables/effects.h"
#include "topology/expected_bandwidth.h"

namespace ferry {
namespace {

std::string format_parameter_value(double value, const Parameter& parameter) {
    return parameter.is_size ? to_string(Bytes{static_cast<std::uint64_t>(value)}) : fmt::format("{}", value);
}

void check_parameter_value(double value, const Parameter& parameter) {
    if (value >= parameter.min_value && value <= parameter.max_value &&
        (!parameter.is_power_of_two || std::has_single_bit(static_cast<std::uint64_t>(value))))
        return;
    throw Error(ErrorCode::bad_input,
                fmt::format("option 'value': invalid {} {}; expected {}{} to {}", parameter.name, value,
                            parameter.is_power_of_two ? "a power of two from " : "",
                            format_parameter_value(parameter.min_value, parameter),
                            format_parameter_value(parameter.max_value, parameter)));
}

/// Short runs vary more, so they get more samples.
double measure_median_time(const std::function<Seconds()>& run_once) {
    SampleAccumulator times;
    const auto start = Clock::now();
    while (
        !is_sampling_done({.budget = Seconds{0.003}}, times.get_count(), Clock::now() - start, {.max = 49}))
        times.add(run_once().count());
    return times.summarize().median;
}

/// Each value is measured once, however many predictions use it.
CostFunction memoize_cost(const SessionState& session, const CostFunction& cost) {
    return [&session, cost, cache = std::make_shared<std::map<double, double>>()](double value) {
        session.throw_if_stop_requested();
        if (!cache->contains(value))
            cache->emplace(value, repeat_if_suspended(session, [&] { return cost(value); }));
        if (cache->at(value) > 0) return cache->at(value);
        throw Error(ErrorCode::failed,
                    fmt::format("the time measured at the value {} is {} s; expected a positive time", value,
                                cache->at(value)),
                    "another process may be using the device");
    };
}

/// Compares the points of an effect with its baseline and with their predictions.
struct EffectOutcome {
    double max_ratio = 1;  ///< the ratio that is farthest from 1, in either direction
    std::optional<double> max_error{};

    static double get_magnitude(double ratio) { return std::max(ratio, 1 / ratio); }
    void add_point(double ratio, std::optional<double> predicted_ratio) {
        if (get_magnitude(ratio) > get_magnitude(max_ratio)) max_ratio = ratio;
        if (predicted_ratio)
            max_error = std::max(max_error.value_or(0), std::abs(ratio / *predicted_ratio - 1));
    }
    [[nodiscard]] bool is_seen() const { return get_magnitude(max_ratio) >= 1.3; }
    [[nodiscard]] bool is_mispredicted() const { return max_error > 0.25; }
    [[nodiscard]] std::string describe() const {
        if (!is_seen()) return "not seen";
        if (!max_error) return "seen";
        return is_mispredicted() ? "seen, off its prediction" : "seen, as predicted";
    }
};

/// Measures one effect. Adds its points and view to `points`, and its outcome to `outcomes`.
void measure_effect(const SessionState& session, std::string_view name, const Experiment& experiment,
                    std::optional<double> requested_value, Table& points, Table& outcomes) {
    if (requested_value) check_parameter_value(*requested_value, experiment.parameter);
    std::vector<Record> rows;
    EffectOutcome outcome;
    const Series& first_series = experiment.series.front();
    const CostFunction first_cost = memoize_cost(session, first_series.cost);
    for (const Series& series : experiment.series) {
        const CostFunction cost = &series == &first_series ? first_cost : memoize_cost(session, series.cost);
        const bool has_baseline = &series == &first_series || series.has_own_baseline;
        const double baseline =
            has_baseline ? cost(series.values.front()) : first_cost(first_series.values.front());
        for (const double value : requested_value ? std::vector{*requested_value} : series.values) {
            const double ratio = cost(value) / baseline;
            const std::optional<double> predicted_ratio = series.predict(value, cost);
            const bool is_baseline = has_baseline && value == series.values.front();
            outcome.add_point(ratio, is_baseline ? std::nullopt : predicted_ratio);
            rows.emplace_back()
                .set(keys::effect, name)
                .set(keys::curve, series.name)
                .set(keys::parameter, static_cast<std::int64_t>(value))
                .set(keys::parameter_name, experiment.parameter.name)
                .set(keys::parameter_text, format_parameter_value(value, experiment.parameter))
                .set(keys::status, Status::ok)
                .set(keys::measured_ratio, ratio)
                .set(keys::predicted_ratio, predicted_ratio)
                .set(keys::cost_s, Seconds{cost(value)})
                .set(keys::baseline, is_baseline)
                .set(keys::verified, true);
        }
    }
    std::string note =
        fmt::format("{}{}\nFix: {}\nOutcome: {}.", experiment.mechanism,
                    experiment.make_note && !requested_value ? ' ' + experiment.make_note(first_cost) : "",
                    experiment.mitigation, outcome.describe());
    if (outcome.is_mispredicted() || (!requested_value && !outcome.is_seen()))
        note += ' ' + experiment.caveat;
    points.views.push_back(
        {.title = fmt::format("{}: relative time by {}", name, experiment.parameter.name),
         .filter = Record().set(keys::effect, name),
         .keys = {keys::curve, keys::parameter_text, keys::measured_ratio, keys::predicted_ratio},
         .bars = Bars{keys::measured_ratio, keys::predicted_ratio},
         .note = std::move(note)});
    append_range(points.rows, rows);
    outcomes.rows.emplace_back()
        .set(keys::status, Status::ok)
        .set(keys::max_ratio, outcome.max_ratio)
        .set(keys::max_error, outcome.max_error)
        .set(keys::seen, outcome.is_seen())
        .set(keys::as_predicted, outcome.max_error ? std::optional(!outcome.is_mispredicted()) : std::nullopt)
        .set(keys::effect, name)
        .set(keys::outcome, outcome.describe());
}

/// Returns the function that sets up the experiment of `info`. Throws Error if no device implements it.
std::function<Experiment()> find_experiment(const Machine& machine, const EffectInfo& info,
                                            const DeviceSelector& selector) {
    if (!machine.simulation.empty())
        throw Error(ErrorCode::unavailable, "effects require real hardware, and the machine is simulated");
    if (info.device_kind == DeviceKind::gpu && machine.get_devices(DeviceKind::gpu).empty())
        throw Error(ErrorCode::unavailable, "there is no GPU");
    Device& device = select_device(
        machine, {info.device_kind, selector.kind == info.device_kind ? selector.index : std::nullopt});
    NumaNode* const host =
        info.device_kind == DeviceKind::node ? device.as_numa_node() : &machine.get_nearest_node(device);
    std::vector<NumaNode*> nodes = to_vector(machine.get_nodes());
    std::ranges::stable_partition(nodes, [&](const NumaNode* node) { return node == host; });
    const std::vector<Effect> effects = device.get_effects(nodes);
    const auto effect = std::ranges::find(effects, info.id, &Effect::id);
    if (effect == effects.end())
        throw Error(ErrorCode::unavailable, get_label(device.get_info()) + " does not implement this effect");
    const auto link = compute_expected_link_bandwidth(device.get_link(*host), TrafficType::dma);
    return std::bind_front(effect->make_experiment,
                           EffectContext{measure_median_time, link ? link->rate.bytes_per_second : 0});
}

/// Returns the selected effects in the order of the catalog.
std::vector<EffectInfo> select_effects(const EffectsOptions& options) {
    const auto names = to_vector(effect_catalog, [](const auto& info) { return std::string(info.name); });
    const auto ids = to_vector(options.names, [&](const std::string& name) {
        return effect_catalog.at(find_name_index(name, names, "effect")).id;
    });
    std::vector<EffectInfo> effects = to_vector(effect_catalog);
    std::erase_if(effects, [&](const EffectInfo& info) {
        return ids.empty() ? !options.device.allows(info.device_kind) : !std::ranges::contains(ids, info.id);
    });
    return effects;
}

}  // namespace

void validate_options(const EffectsOptions& options) {
    if (select_effects(options).empty())
        throw Error(ErrorCode::bad_input, "option 'device': effects are measured only on the host or a GPU");
    if (options.value && options.names.size() != 1)
        throw Error(ErrorCode::bad_input, "option 'value' requires the name of one effect");
}

Report run_effects(const Machine& machine, const EffectsOptions& options, const RunContext& context) {
    reject_fault(context, "effects");
    validate_options(options);
    const auto start = Clock::now();
    const std::vector<EffectInfo> effects = select_effects(options);
    CaseRunner case_runner(machine, context);
    case_runner.set_remaining_count(effects.size());
    Table points = make_table(tables::effects);
    Table outcomes = make_table(
        tables::outcomes,
        {{.title = "Outcomes", .keys = {keys::effect, keys::outcome, keys::max_ratio, keys::max_error}}});
    for (const EffectInfo& info : effects) {
        std::function<Experiment()> make_experiment;
        const Case test_case{
            .name = info.name,
            .check_support = [&] { make_experiment = find_experiment(machine, info, options.device); },
            .is_fatal = [](const Error& error) { return error.code() == ErrorCode::bad_input; }};
        const CaseStatus status = case_runner.run_case(test_case, [&] {
            measure_effect(*machine.session, info.name, make_experiment(), options.value, points, outcomes);
        });
        if (status.is_ok() || status.is_interrupted()) continue;
        for (Table* table : {&points, &outcomes})
            set_case_status(table->rows.emplace_back().set(keys::effect, info.name), status);
    }
    Report report{.command = "effects", .interrupted = case_runner.is_stop_requested()};
    add_machine_info(machine, report);
    report.settings.set(NumberKey{"set"}, options.value).set(setting_keys::dry_run, context.dry_run);
    const auto seen_count =
        std::ranges::count_if(outcomes.rows, [](const Record& row) { return row.get(keys::seen); });
    report.summary =
        format_summary_line(outcomes, "effect", {}, context, Clock::now() - start, report.interrupted) +
        (context.dry_run ? "" : fmt::format("; {} seen", seen_count));
    report.tables = {std::move(points), std::move(outcomes)};
    return report;
}

}  // namespace ferry
