#include "commands/discovery_scope.h"

#include <algorithm>

#include "commands/window/window.h"
#include "core/effect_catalog.h"
#include "core/strings.h"

namespace ferry {

DiscoveryScope get_stream_scope(const DeviceSelector& device) {
    DiscoveryScope scope{.kinds = {device.kind.value_or(DeviceKind::gpu)},
                         .uses_single_gpu = device.index.has_value()};
    scope.kinds.erase(DeviceKind::node);
    return scope;
}

DiscoveryScope get_transfer_scope(const DeviceSelector& device) {
    DiscoveryScope scope = get_stream_scope(device);
    if (!scope.kinds.empty()) scope.accelerator_kind = *scope.kinds.begin();
    return scope;
}

MachineOptions restrict_to_device(MachineOptions options) {
    if (!options.device.index) return options;
    if (options.device.kind == DeviceKind::node || !options.gpus.empty())
        throw Error(ErrorCode::bad_input,
                    "option 'device': this command takes an index only for gpu or opencl, and only without "
                    "option 'gpus'",
                    "remove the index");
    options.gpus = {*options.device.index};
    return options;
}

DiscoveryScope get_latency_scope(const DeviceSelector& device) {
    DiscoveryScope scope = get_stream_scope(device);
    if (!device.kind) scope.kinds.insert(DeviceKind::opencl);
    // A card's packets can go directly to a GPU.
    if (device.kind == DeviceKind::card) scope.kinds.insert(DeviceKind::gpu);
    return scope;
}

DiscoveryScope get_effects_scope(const EffectsOptions& options) {
    const auto is_gpu_effect = [](const std::string& name) {
        return std::ranges::any_of(effect_catalog, [&](const EffectInfo& effect) {
            return effect.name == to_lowercase(name) && effect.device_kind == DeviceKind::gpu;
        });
    };
    DiscoveryScope scope{.uses_single_gpu = options.device.index.has_value()};
    const bool has_gpu_effect = options.names.empty() || std::ranges::any_of(options.names, is_gpu_effect);
    if (!has_gpu_effect || !options.device.allows(DeviceKind::gpu)) scope.kinds.clear();
    return scope;
}

DiscoveryScope get_window_scope(const WindowOptions& options) {
    DiscoveryScope scope{.uses_single_gpu = true};
    if (!is_gpu_window(options)) scope.kinds.clear();
    return scope;
}

}  // namespace ferry
