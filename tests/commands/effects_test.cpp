#include "commands/effects.h"

#include <cmath>

#include "report/render.h"
#include "report/tables/effects.h"
#include "support/errors.h"
#include "support/machines.h"
#include "support/subprocess.h"

namespace ferry::test {
namespace {

class Effects : public testing::TestWithParam<DeviceKind> {};

TEST_P(Effects, MeasuresAndVerifiesEverySupportedEffect) {
    if (GetParam() == DeviceKind::gpu && get_real_machine().get_accelerators().empty())
        GTEST_SKIP() << no_gpu_message;
    const Report report = run_effects(get_real_machine(), {.device = {GetParam()}});
    EXPECT_EQ(report.tables.at(1).rows.size(), GetParam() == DeviceKind::gpu ? 10 : 5);
    for (const Record& row : report.tables.at(0).rows) {
        // These depend on the number of CPUs and NUMA nodes, and on the instruction set.
        if (row.get(keys::skip_cause) == "unsupported") {
            EXPECT_THAT(row.get(keys::effect),
                        testing::AnyOf("remote-memory", "false-sharing", "streaming-stores"));
            continue;
        }
        EXPECT_TRUE(row.get(keys::verified) && row.get(keys::measured_ratio) > 0)
            << row.get(keys::effect) << ": " << row.get(keys::reason);
    }
}

INSTANTIATE_TEST_SUITE_P(Host, Effects, testing::Values(DeviceKind::node));
INSTANTIATE_TEST_SUITE_P(Gpu, Effects, testing::Values(DeviceKind::gpu));

/// A GPU with one effect, whose cost is the parameter to `power`, and whose prediction is linear.
class PowerLawGpu final : public Device {
public:
    PowerLawGpu(const Machine& machine, double power)
        : Device({.kind = DeviceKind::gpu}, machine.session), power_(power) {}

    Bytes get_free_memory() override { return {}; }
    std::unique_ptr<Buffer> allocate_buffer(MemoryKind /*kind*/, Bytes /*size*/) override { return nullptr; }
    Engine* find_engine(EngineKind /*kind*/) override { return nullptr; }
    std::vector<Effect> get_effects(std::span<NumaNode* const> /*nodes*/) override {
        const auto make_experiment = [power = power_](const EffectContext& context) {
            const auto cost = [=](double value) {
                return context.measure_median([&] { return Seconds{std::pow(value, power)}; });
            };
            const auto predict = [](double value, const CostFunction& /*measured*/) { return value; };
            return Experiment{{"threads", 1, 8, false, true},
                              {{"series", {1, 2, 4}, cost, predict}},
                              "Mechanism.",
                              "Mitigation.",
                              "Caveat."};
        };
        return {{EffectId::atomics, make_experiment}};
    }

private:
    double power_;
};

std::string render_experiment(double power, std::optional<double> value = {}) {
    Machine machine = open_host_machine();
    machine.add_device(std::make_shared<PowerLawGpu>(machine, power));
    return render_text(run_effects(machine, {.names = {"atomics"}, .value = value}));
}

TEST(EffectOutcome, ReportsVisibilityAndCaveatForMisprediction) {
    EXPECT_THAT(render_experiment(0.9), AllOf(HasSubstr("Outcome: seen, as predicted."), HasSubstr("3.48x"),
                                              HasSubstr("━    ┃"), Not(HasSubstr("Caveat."))));
    EXPECT_THAT(render_experiment(0.5), HasSubstr("Outcome: seen, off its prediction. Caveat."));
    EXPECT_THAT(render_experiment(0), HasSubstr("Outcome: not seen"));
    EXPECT_THAT(render_experiment(1, 8), AllOf(HasSubstr("8.00x"), Not(HasSubstr("4.00x"))));
    EXPECT_THAT(capture_error_message([] { render_experiment(1, 3); }),
                HasSubstr("a power of two from 1 to 8"));
}

TEST(EffectOutcome, PredictsCacheLevelFromItsFirstPoint) {
    const PredictionFunction predict = make_cache_level_prediction({1, 2, 8, 64, 128}, {10});
    const CostFunction cost = [](double size) { return size; };
    EXPECT_EQ(predict(2, cost), 1);
    EXPECT_EQ(predict(8, cost), std::nullopt);
    EXPECT_EQ(predict(64, cost), std::nullopt);
    EXPECT_EQ(predict(128, cost), 64);
}

TEST(EffectsCommand, ListsEffectsSetsParameterAndSuggestsName) {
    EXPECT_THAT(run_shell("ferry effects --list").standard_output,
                AllOf(HasSubstr("bank-conflicts"), HasSubstr("false-sharing")));
    EXPECT_THAT(run_shell("ferry effects stride --set 256 --format csv").standard_output,
                HasSubstr("stride,in order,256,"));
    const ProcessResult misspelled = run_shell("ferry effects coalesing");
    EXPECT_EQ(misspelled.exit_status, 2);
    EXPECT_THAT(misspelled.standard_error, HasSubstr("coalescing"));
    EXPECT_EQ(run_shell("ferry effects --sim node1").exit_status, 3);
}

}  // namespace
}  // namespace ferry::test
