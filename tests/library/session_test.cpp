#include "ferry/session.h"

#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <future>
#include <thread>

#include "commands/session_hooks.h"
#include "ferry/ferry.h"
#include "support/errors.h"
#include "support/machines.h"
#include "support/test_backend.h"

namespace ferry::test {
namespace {

using namespace std::chrono_literals;

/// Larger than a thread's stack or the writable part of a malloc arena, so that a buffer is recognizable.
constexpr Bytes large_buffer_size = 40_MiB;

struct ProcessResources {
    std::ptrdiff_t thread_count = 0;
    std::ptrdiff_t descriptor_count = 0;
    std::uint64_t large_mapping_mib = 0;

    friend std::ostream& operator<<(std::ostream& stream, const ProcessResources& resources) {
        return stream << resources.thread_count << " threads, " << resources.descriptor_count
                      << " descriptors, " << resources.large_mapping_mib << " MiB";
    }
};

ProcessResources read_process_resources() {
    ProcessResources resources{std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}),
                               std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {})};
    std::ifstream mappings("/proc/self/smaps");
    Bytes size;
    bool is_heap = false;
    for (std::string key, value; mappings >> key && std::getline(mappings, value);) {
        // A mapping's first line has no colon in its key.
        if (!key.ends_with(':')) is_heap = value.ends_with("[heap]");
        if (key == "Size:") size = 1_KiB * std::stoull(value);
        if (key != "VmFlags:" || is_heap || size < large_buffer_size) continue;
        // The shadow memory of a sanitizer is mapped with MAP_NORESERVE.
        if (value.contains(" wr") && !value.contains(" nr")) resources.large_mapping_mib += size.count >> 20U;
    }
    return resources;
}

/// A thread remains in /proc briefly after it is joined.
void expect_resources_released(const ProcessResources& initial) {
    const auto is_released = [&] {
        const ProcessResources actual = read_process_resources();
        return actual.thread_count <= initial.thread_count &&
               actual.descriptor_count == initial.descriptor_count &&
               actual.large_mapping_mib < initial.large_mapping_mib + (large_buffer_size.count >> 20U);
    };
    EXPECT_TRUE(poll_until(is_released, get_deadline(10s)))
        << read_process_resources() << ", initially " << initial;
}

Report run_host_copy(Session& session, Bytes size = 4_KiB) {
    return session.run_plan(read_plan("1 1 U0 C0 U0"), {{size}, make_fast_options()});
}

/// A DMA engine whose copies block until `release` is ready.
class HangingDevice final : public Device, public Engine {
public:
    HangingDevice(std::shared_ptr<SessionState> session, std::shared_future<void> release)
        : Device({.kind = DeviceKind::gpu, .processor_count = 1, .dma_engine_count = 1}, std::move(session)),
          release_(std::move(release)) {}

    Bytes get_free_memory() override { return 1_GiB; }
    std::unique_ptr<Buffer> allocate_buffer(MemoryKind /*kind*/, Bytes size) override {
        return std::make_unique<TestBuffer>(*this, size);
    }
    Engine* find_engine(EngineKind /*kind*/) override { return this; }
    [[nodiscard]] SupportResult check_support(const TransferSpec& /*spec*/) const override { return {}; }
    std::unique_ptr<Job> prepare_job(const TransferRequest& /*request*/) override {
        return std::make_unique<HangingJob>(*this);
    }

private:
    class HangingJob final : public Job {
    public:
        explicit HangingJob(const HangingDevice& device)
            : call_(device.get_health(), [release = device.release_] { release.wait(); }) {}

        [[nodiscard]] std::vector<KernelVariant> get_variants() const override { return {{"dma"}}; }
        [[nodiscard]] int get_max_pass_count() const override { return 1; }
        void enqueue_passes(const std::shared_ptr<StartBarrier>& /*barrier*/, std::size_t /*variant_index*/,
                            int /*pass_count*/) override {}
        bool wait_until(Clock::time_point deadline) override { return call_.wait_until(deadline); }
        JobResult get_result() override { return {}; }

    private:
        AsyncCall call_;
    };

    std::shared_future<void> release_;
};

TEST(Sessions, KeepsNoBuffersBetweenCalls) {
    const std::uint64_t initial_mib = read_process_resources().large_mapping_mib;
    std::uint64_t peak_mib = 0;
    Session session(
        {}, {.on_progress = [&](auto&&...) { peak_mib = read_process_resources().large_mapping_mib; }});
    const Plan plan = read_plan("1 1 U0 C0 U0\n1 1 U0 C0 U0");
    EXPECT_EQ(session.run_plan(plan, {{large_buffer_size}, make_fast_options()}).verdict(), Verdict::ok);
    EXPECT_GE(peak_mib, initial_mib + 80);
    EXPECT_LT(read_process_resources().large_mapping_mib, initial_mib + 40);
}

TEST(Sessions, RunsAndLeaksNothingAfterCancellationFromOtherThread) {
    const ProcessResources initial = read_process_resources();
    {
        std::promise<void> started;
        const std::future<void> has_started = started.get_future();
        Session session({}, {.on_progress = [&](auto&&...) { started.set_value(); }});
        const std::stop_source stop_source;
        const std::jthread canceler([&] {
            has_started.wait_for(60s);
            std::this_thread::sleep_for(200ms);
            stop_source.request_stop();
        });
        const RunOptions options{{large_buffer_size}, {.sampling = {.duration = 60s}}};
        EXPECT_TRUE(
            session.run_plan(read_plan("1 1 U0 C0 U0"), options, stop_source.get_token()).interrupted);
    }
    {
        Session session;
        EXPECT_EQ(run_host_copy(session, large_buffer_size).verdict(), Verdict::ok);
    }
    expect_resources_released(initial);
}

TEST(Sessions, RunsAndLeaksNothingElseAfterHungDevice) {
    ProcessResources initial = read_process_resources();
    std::promise<void> release;
    SessionHooks hooks;
    int open_count = 0;
    hooks.open_devices = [&, future = release.get_future().share()](const auto& options, const auto&,
                                                                    const auto& state) {
        Machine machine = open_machine(options, {.kinds = {}}, state);
        machine.add_device(std::make_shared<HangingDevice>(state, future));
        ++open_count;
        return machine;
    };
    {
        Session hung_session({}, {.timeout = 1s}, hooks);
        const Plan plan = read_plan("-1 (U0 C0 U0 1 40M)\n-1 (C0 D0 G0 1 4K)");
        EXPECT_TRUE(hung_session.run_plan(plan, {.measurement = make_fast_options()}).has(Status::timeout));
        EXPECT_GT(hooks.state->get_hang_count(), 0);
        EXPECT_EQ(run_host_copy(hung_session).verdict(), Verdict::ok);
        EXPECT_EQ(open_count, 2);
    }
    {
        Session session;
        EXPECT_EQ(run_host_copy(session, large_buffer_size).verdict(), Verdict::ok);
    }
    ++initial.thread_count;  // the call that still blocks
    expect_resources_released(initial);
    release.set_value();
    --initial.thread_count;
    expect_resources_released(initial);
}

TEST(Sessions, RunsNextCallAfterFailedOrCanceledCall) {
    Session session({.simulation = "node1"});
    EXPECT_THROW(session.run_plan(read_plan("1 1 G7 G7 G7")), Error);
    EXPECT_THROW(session.run_stream({.block_size = Bytes{100}}), Error);
    const std::stop_source stop_source;
    stop_source.request_stop();
    EXPECT_TRUE(session.run_check({}, stop_source.get_token()).interrupted);
    EXPECT_EQ(session.run_check().verdict(), Verdict::ok);
}

TEST(Sessions, SerializesConcurrentCalls) {
    std::atomic<int> active_count = 0;
    Session session({.simulation = "node1"}, {.on_progress = [&](auto&&...) {
                        EXPECT_EQ(++active_count, 1);
                        std::this_thread::sleep_for(20ms);
                    }});
    session.set_report_callback([&](Report&) { --active_count; });
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads)
        thread = std::jthread([&] { EXPECT_EQ(run_host_copy(session).verdict(), Verdict::ok); });
}

TEST(Sessions, RejectsCallFromCallback) {
    Session session({.simulation = "node1"});
    std::vector<std::string> messages;
    session.set_report_callback([&](Report&) {
        EXPECT_TRUE(session.is_simulated());
        messages.push_back(capture_error_message([&] { session.run_check(); }));
        messages.push_back(capture_error_message([&] { session.set_report_callback({}); }));
    });
    EXPECT_EQ(run_host_copy(session).verdict(), Verdict::ok);
    EXPECT_THAT(messages, ElementsAre(HasSubstr("a callback"), HasSubstr("a callback")));

    session.set_report_callback([&](Report&) { session.run_check(); });
    EXPECT_THROW(run_host_copy(session), Error);
    session.set_report_callback({});
    EXPECT_EQ(run_host_copy(session).verdict(), Verdict::ok);
}

TEST(Sessions, ReopensMachineOnlyForOtherDevices) {
    SessionHooks hooks;
    int open_count = 0;
    hooks.open_devices = [&](const auto&... arguments) {
        ++open_count;
        return open_machine(arguments...);
    };
    Session session({.simulation = "node1"}, {}, hooks);
    run_host_copy(session);
    EXPECT_EQ(run_host_copy(session).devices.size(), 1);
    EXPECT_EQ(open_count, 1);
    EXPECT_EQ(session.run_check().devices.size(), 2);
    EXPECT_EQ(open_count, 2);
}

TEST(Sessions, RestoresThreadStateAfterCallThatThrows) {
    struct GuardedDevice : Device {
        using Device::Device;
        Bytes get_free_memory() override { return {}; }
        std::unique_ptr<Buffer> allocate_buffer(MemoryKind /*kind*/, Bytes /*size*/) override {
            return nullptr;
        }
        Engine* find_engine(EngineKind /*kind*/) override { return nullptr; }
        [[nodiscard]] std::shared_ptr<void> save_thread_state() const override {
            return {restore_count, [](int* count) { ++*count; }};
        }
        int* restore_count = nullptr;
    };
    int restore_count = 0;
    SessionHooks hooks;
    hooks.open_devices = [&](const auto& options, const auto&, const auto& state) {
        Machine machine = open_machine(options, {.kinds = {}}, state);
        const auto device = std::make_shared<GuardedDevice>(DeviceInfo{.kind = DeviceKind::gpu}, state);
        device->restore_count = &restore_count;
        machine.add_device(device);
        return machine;
    };
    Session session({}, {}, hooks);
    EXPECT_THROW(session.run_plan(read_plan("1 1 G7 G7 G7")), Error);
    EXPECT_EQ(restore_count, 1);
}

TEST(Sessions, RunsEveryCommandWithoutChangingEnvironment) {
    const auto read_environment = [] {
        std::vector<std::string> variables;
        for (char* const* variable = environ; *variable != nullptr; ++variable)
            variables.emplace_back(*variable);
        return variables;
    };
    const std::vector<std::string> initial_environment = read_environment();
    Session session({.simulation = "node2"});
    const Report check_report = session.run_check();
    std::vector<Report> host_reports;
    for (const char* host : {"a", "b", "c"})
        host_reports.emplace_back(check_report).machine.set("host", host);
    Session host_session({.device = {DeviceKind::node}}, {.dry_run = true});
    const std::vector<Report> reports{
        session.run_preset({.id = PresetId::p2p, .sizes = {4_KiB}, .measurement = make_fast_options()}),
        session.run_latency(
            {.sizes = {Bytes{256}}, .paths = {"simulated"}, .measurement = make_fast_options()}),
        session.run_stream({.duration = 10ms}),
        host_session.run_effects({.names = {"stride"}}),
        host_session.run_window({.target = "host"}),
        diagnose_system({.machine = {.simulation = "node8"}}),
        describe_topology({.machine = {.simulation = "node8"}}),
        compare_reports(check_report, check_report),
        merge_reports(host_reports)};
    for (const Report& report : reports) EXPECT_NE(report.verdict(), Verdict::fail) << report.summary;
    EXPECT_THAT(to_vector(reports, &Report::command),
                ElementsAre("preset p2p", "latency", "stream", "effects", "window", "doctor", "topo",
                            "compare", "fleet"));
    EXPECT_EQ(read_environment(), initial_environment);
}

}  // namespace
}  // namespace ferry::test
