#include "core/device.h"

#include <fmt/format.h>

namespace ferry {
namespace {

constexpr auto device_kind_names = make_enum_names<DeviceKind>({{DeviceKind::node, "node"},
                                                                {DeviceKind::gpu, "GPU"},
                                                                {DeviceKind::opencl, "OpenCL"},
                                                                {DeviceKind::card, "card"}});
constexpr auto engine_kind_names = make_enum_names<EngineKind>(
    {{EngineKind::cpu, "CPU"}, {EngineKind::kernel, "kernel"}, {EngineKind::dma, "DMA"}});

std::string describe_missing_engine(const DeviceInfo& device, EngineKind kind) {
    return fmt::format("{} has no {} engine", get_display_name(device), engine_kind_names.get_name(kind));
}

}  // namespace

std::string to_string(DeviceKind kind) { return to_lowercase(device_kind_names.get_name(kind)); }

std::string get_label(DeviceKind kind, int index) {
    return fmt::format("{} {}", device_kind_names.get_name(kind), index);
}

std::string get_label(const DeviceInfo& device) {
    return get_label(device.label_kind.value_or(device.kind), device.label_index.value_or(device.index));
}

std::string get_display_name(const DeviceInfo& device) {
    return device.kind == DeviceKind::node ? fmt::format("NUMA {}", device.index) : get_label(device);
}

std::vector<OperandSpec> TransferSpec::get_operands() const {
    std::vector<OperandSpec> operands = sources;
    append_range(operands, destinations);
    return operands;
}

void Job::enqueue_verified_passes(const std::shared_ptr<StartBarrier>& /*barrier*/,
                                  std::size_t /*variant_index*/, int /*pass_count*/,
                                  const Pattern& /*expected*/) {
    throw Error(ErrorCode::failed, "the engine cannot verify its own passes");
}

void Job::run_once(Seconds timeout) {
    const auto barrier = std::make_shared<StartBarrier>();
    barrier->enqueue_and_release([&] { enqueue_passes(barrier, 0, 1); }, timeout);
    Deadline deadline(timeout);
    while (!wait_until(std::min(deadline.get_expiry(), get_deadline(Seconds{0.02})))) {
        if (deadline.has_expired()) throw make_timeout_error("the transfer", timeout);
    }
    // Some engines report their errors only here.
    get_result();
}

SupportResult Device::check_support(EngineKind kind, const TransferSpec& spec) {
    if (const Engine* engine = find_engine(kind)) return engine->check_support(spec);
    return std::unexpected(describe_missing_engine(info_, kind));
}

std::unique_ptr<Job> Device::prepare_job(EngineKind kind, const TransferRequest& request) {
    Engine* const engine = find_engine(kind);
    if (engine == nullptr) throw Error(ErrorCode::unavailable, describe_missing_engine(info_, kind));
    for (const Region& source : request.sources) source.buffer->add_accessor(health_);
    for (const Region& destination : request.destinations) destination.buffer->add_accessor(health_);
    return engine->prepare_job(request);
}

}  // namespace ferry
