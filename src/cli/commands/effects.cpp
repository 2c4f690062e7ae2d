#include <fmt/format.h>

#include "cli/cli11.h"
#include "cli/command.h"
#include "cli/errors.h"
#include "commands/discovery_scope.h"
#include "core/effect_catalog.h"
#include "platform/files.h"

namespace ferry::cli {
namespace {

class EffectsCommand : public MachineCommand {
    void add_options(CLI::App& app) override {
        app.add_option("names", options_.names, "the effects to measure [all]")->type_name("NAME");
        OptionGroup group(app, "Options");
        group.add_flag("--list", should_list_, "list the effects");
        group.add_value(
            "--set", "VALUE", "measure only this value of the effect's parameter, for a profiler",
            [&](const std::string& text) { options_.value = static_cast<double>(parse_size(text).count); });
        add_device_options(app, common, "effects", "the first of that kind");
    }

    void complete_options(const CLI::App& app) override {
        // The count includes the command and --list.
        reject_if(should_list_ && app.count_all() > 2, "--list takes no other argument",
                  "run ferry effects --list");
        options_.device = common.machine.device;
        MachineCommand::complete_options(app);
        if (!should_list_) reject_fault_variable(common, "effects");
    }

    int execute(Arguments arguments) override {
        if (!should_list_) return MachineCommand::execute(arguments);
        for (const EffectInfo& effect : effect_catalog)
            print(fmt::format("{:<18}{:<6}{}\n", effect.name,
                              effect.device_kind == DeviceKind::gpu ? "GPU" : "host", effect.description));
        return exit_success;
    }

    [[nodiscard]] DiscoveryScope get_scope() const override { return get_effects_scope(options_); }

    Report make_report() override { return open_session(common).run_effects(options_); }

    EffectsOptions options_;
    bool should_list_ = false;
};

}  // namespace

std::unique_ptr<Command> make_effects_command() { return std::make_unique<EffectsCommand>(); }

}  // namespace ferry::cli
