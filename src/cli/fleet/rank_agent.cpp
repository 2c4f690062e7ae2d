#include "cli/fleet/rank_agent.h"

#include <fmt/format.h>
#include <hwloc.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <map>
#include <set>

#include "cli/environment.h"
#include "cli/signals.h"
#include "commands/discovery_scope.h"
#include "ferry/render.h"
#include "platform/bus_gpus.h"
#include "platform/file_descriptor.h"
#include "platform/sysroot.h"
#include "platform/system.h"

namespace ferry::cli {
namespace {

using fleet::Tag;

void send_all(int socket, std::string_view text) {
    while (!text.empty()) {
        const ssize_t sent = send(socket, text.data(), text.size(), MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) break;
        text.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(sent, 0)));
    }
    shutdown(socket, SHUT_WR);
}

/// Returns false at the end of the stream.
bool receive_some(int socket, std::string& text) {
    std::array<char, 1U << 16U> buffer{};
    const ssize_t count = read(socket, buffer.data(), buffer.size());
    if (count > 0) text.append(buffer.data(), static_cast<std::size_t>(count));
    return count > 0 || (count < 0 && errno == EINTR);
}

/// A launcher binds each rank to a few CPUs, but the worker measures the whole host. A cpuset still applies.
void unbind_from_cpus() {
    hwloc_topology_t topology = nullptr;
    if (hwloc_topology_init(&topology) != 0) return;
    if (hwloc_topology_load(topology) == 0)
        hwloc_set_cpubind(topology, hwloc_topology_get_allowed_cpuset(topology), HWLOC_CPUBIND_THREAD);
    hwloc_topology_destroy(topology);
}

[[noreturn]] void serve_request(int socket, const WorkerProcess::Handler& handle_request) noexcept {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::string request;
    while (receive_some(socket, request)) {
    }
    if (request.empty()) std::_Exit(0);
    unbind_from_cpus();
    send_all(socket, handle_request(request));
    std::_Exit(0);
}

/// glibc 2.28 has no sigabbrev_np. These are the signals of a crash, of the OOM killer and of a scheduler.
std::string get_signal_name(int number) {
    static const std::map<int, std::string> names{
        {SIGABRT, "ABRT"}, {SIGBUS, "BUS"}, {SIGKILL, "KILL"}, {SIGSEGV, "SEGV"}, {SIGTERM, "TERM"}};
    return names.contains(number) ? "SIG" + names.at(number) : fmt::format("signal {}", number);
}

/// Returns the serialized response that `make_response` returns, or one for the Error that it throws.
std::string catch_as_response(const std::function<std::string()>& make_response) {
    try {
        return make_response();
    } catch (const Error& error) {
        // A host whose devices are unavailable is bad, and is not skipped.
        const Status status =
            error.code() == ErrorCode::unavailable ? Status::error : make_case_status(error).status;
        return serialize_message(RankResponse{{status, error.message()}});
    }
}

std::string run_measurement(FleetCommandLine command_line, Arguments arguments, const RankRequest& request) {
    command_line.has_plan = !request.plan_source.empty();
    command_line.plan.text = request.plan;
    command_line.plan.file = request.plan_source;
    Report report = measure_host(command_line, arguments);
    report.machine.set(machine_keys::host, request.host);
    report.settings.set(setting_keys::fleet_run_id, request.run_id)
        .set(setting_keys::fleet_rank, request.rank);
    return serialize_message(RankResponse{{}, render_json(report)});
}

WorkerProcess start_worker(const FleetCommandLine& command_line, Arguments arguments) {
    return WorkerProcess([&](const std::string& request) {
        return catch_as_response(
            [&] { return run_measurement(command_line, arguments, parse_message<RankRequest>(request)); });
    });
}

/// Starts no driver, which would disturb a rank that is measuring.
std::string describe_visible_devices(const MachineOptions& machine) {
    std::string description;
    for (const GpuSelector& gpu : machine.gpus)
        description += std::visit([](const auto& id) { return fmt::format("{},", id); }, gpu);
    for (const char* name : {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"})
        description += get_environment_variable(name).value_or("") + ';';
    // A scheduler may hide devices by control group and set the variables to the same values.
    std::set<std::string> accessible_devices;
    for (const char* directory : {"/dev", "/dev/dri"}) {
        std::error_code ignored;
        for (const auto& entry : std::filesystem::directory_iterator(directory, ignored)) {
            const std::string name = entry.path().filename();
            if ((name.starts_with("nvidia") || name.starts_with("renderD")) &&
                access(entry.path().c_str(), R_OK) == 0)
                accessible_devices.insert(name);
        }
    }
    for (const std::string& name : accessible_devices) description += name;
    return description;
}

}  // namespace

WorkerProcess::WorkerProcess(const Handler& handle_request) {
    std::array<int, 2> sockets{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0)
        throw make_system_error(ErrorCode::failed, "create a socket pair");
    process_ = fork();
    if (process_ < 0) throw make_system_error(ErrorCode::failed, "fork a worker process");
    const bool is_child = process_ == 0;
    close(sockets[is_child ? 0 : 1]);
    if (is_child) serve_request(sockets[1], handle_request);
    socket_ = sockets[0];
}

WorkerProcess::~WorkerProcess() {
    close(socket_);
    // A process that is stuck in a driver may not end even now, so it is not waited for.
    if (process_ > 0) kill(process_, SIGKILL);
}

std::string WorkerProcess::run_request(const std::string& request, Clock::time_point deadline,
                                       const std::function<void()>& on_poll) {
    send_all(socket_, request);
    std::string response;
    int status = 0;
    Deadline expiry(deadline);
    // The next rank must not start before this process has released its memory.
    for (bool is_open = true; is_open || waitpid(process_, &status, WNOHANG) == 0;) {
        if (expiry.has_expired()) {
            kill(process_, SIGKILL);
            throw Error(ErrorCode::timeout, "the measurement did not finish before --deadline");
        }
        constexpr int poll_interval_ms = 5;
        pollfd descriptor{is_open ? socket_ : -1, POLLIN, 0};
        if (::poll(&descriptor, 1, poll_interval_ms) > 0) is_open = receive_some(socket_, response);
        on_poll();
    }
    process_ = 0;
    if (WIFSIGNALED(status))
        throw Error(ErrorCode::failed, fmt::format("the worker process was terminated by {}",
                                                   get_signal_name(WTERMSIG(status))));
    if (response.empty()) throw Error(ErrorCode::failed, "the worker process exited without a result");
    return response;
}

RankAgent::RankAgent(const FleetCommandLine& command_line, Arguments arguments,
                     std::optional<Error> usage_error)
    : command_line_(&command_line),
      usage_error_(std::move(usage_error)),
      repeat_worker_(start_worker(command_line, arguments)),
      first_worker_(start_worker(command_line, arguments)) {}

void RankAgent::send_rank_info(fleet::MpiCommunicator& communicator) const {
    const MachineOptions& machine = command_line_->common.machine;
    const std::string system_name = machine.simulation.empty()
                                        ? std::string(read_system_info().get(machine_keys::host))
                                        : fmt::format("simulated-{}", communicator.get_rank());
    const auto name_override = get_environment_variable("FERRY_HOST");
    const fleet::RankInfo info{name_override.value_or(system_name), name_override.has_value(),
                               Sysroot().read_text("proc/sys/kernel/random/boot_id"),
                               describe_visible_devices(machine)};
    communicator.send_message(root_rank, Tag::rank_info, serialize_message(info));
}

void RankAgent::handle_request(fleet::MpiCommunicator& communicator, const RankRequest& request) {
    std::string response = catch_as_response([&] {
        if (request.phase == Tag::pair_setup)
            return serialize_message(set_up_pairs(communicator, request.pair_size));
        if (request.phase != Tag::pair_measurement) return run_worker(communicator, request);
        return serialize_message(
            RankResponse{{}, "", false, pair_benchmark_->run_schedule(request.schedule)});
    });
    communicator.send_message(root_rank, request.phase, std::move(response));
    if (request.successor) communicator.send_message(*request.successor, Tag::predecessor_done, "");
}

std::string RankAgent::run_worker(fleet::MpiCommunicator& communicator, const RankRequest& request) {
    const auto deadline = get_deadline(request.timeout);
    if (request.has_predecessor && !communicator.receive_message(Tag::predecessor_done, deadline)) {
        get_session_state()->throw_if_stop_requested();
        throw Error(ErrorCode::timeout, "another rank on this host did not finish before --deadline");
    }
    if (usage_error_) throw Error(*usage_error_);
    WorkerProcess& worker = request.phase == Tag::measurement ? first_worker_ : repeat_worker_;
    return worker.run_request(serialize_message(request), deadline, [&] {
        get_session_state()->throw_if_stop_requested();
        communicator.poll_sends();
    });
}

RankResponse RankAgent::set_up_pairs(fleet::MpiCommunicator& communicator, Bytes size) {
    const CommonOptions& common = command_line_->common;
    const PairMemory memory = command_line_->fleet.pair_memory;
    // A simulated GPU's memory is host memory, which every MPI library supports.
    const bool accepts_any_gpu = memory == PairMemory::gpu || !common.machine.simulation.empty();
    std::set<std::string> supported_addresses;
    for (const BusGpu& gpu : accepts_any_gpu ? std::vector<BusGpu>() : list_bus_gpus()) {
        if (fleet::mpi_supports_gpu_memory(gpu.vendor)) supported_addresses.insert(gpu.address);
    }
    DiscoveryScope scope;
    if (memory == PairMemory::host || !common.machine.device.allows(DeviceKind::gpu) ||
        (!accepts_any_gpu && supported_addresses.empty()))
        scope.kinds.clear();
    Machine machine = open_machine(restrict_to_device(common.machine), scope, get_session_state());
    const auto gpus = machine.get_accelerators();
    const bool uses_gpu =
        memory == PairMemory::gpu ||
        (!gpus.empty() &&
         (accepts_any_gpu || supported_addresses.contains(gpus.front()->get_info().pci_address)));
    pair_benchmark_.emplace(communicator, std::move(machine), uses_gpu, size, common.context.fault);
    return {{}, "", uses_gpu};
}

}  // namespace ferry::cli
