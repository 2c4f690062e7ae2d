#include "measure/job_adapters.h"

#include <cstring>

#include "measure/fault.h"
#include "pattern/host_stream.h"

namespace ferry {
namespace {

EngineKind select_engine_kind(Device& device) {
    return device.find_engine(EngineKind::dma) != nullptr ? EngineKind::dma : EngineKind::kernel;
}

/// A card's driver pins the pages itself, and locking them too would count twice against RLIMIT_MEMLOCK.
MemoryKind select_host_memory_kind(const Device& device) {
    return device.get_info().card_mode ? MemoryKind::pageable : MemoryKind::pinned;
}

/// The buffers and jobs that copy `size` bytes to a device and back.
struct RoundTripJobs {
    [[nodiscard]] std::unique_ptr<Job> prepare_copy(Buffer& source, Buffer& destination, Range range,
                                                    Fault fault = Fault::none) const {
        const TransferRequest request{{{&source, range}}, {{&destination, range}}, range.size, 1, queue};
        return prepare_job_with_fault(*device, select_engine_kind(*device), request, fault);
    }

    Device* device;
    NumaNode* host;
    Bytes size;
    std::optional<int> queue{};
    std::unique_ptr<Buffer> send_buffer = host->allocate_buffer(select_host_memory_kind(*device), size);
    std::unique_ptr<Buffer> device_buffer = device->allocate_buffer(MemoryKind::device, size);
    std::unique_ptr<Buffer> receive_buffer = host->allocate_buffer(select_host_memory_kind(*device), size);
    std::unique_ptr<Job> upload = prepare_copy(*send_buffer, *device_buffer, {{}, size});
    std::unique_ptr<Job> download = prepare_copy(*device_buffer, *receive_buffer, {{}, size});
};

/// Every packet makes a round trip. The copy that is not part of `direction` is not timed. A card always uses
/// DMA channel 0, so that its rows are comparable.
class JobLatencyProbe final : public LatencyProbe {
public:
    JobLatencyProbe(Device& device, NumaNode& host, Direction direction, Bytes size, Seconds timeout)
        : jobs_{&device, &host, size, device.get_info().card_mode ? std::optional(0) : std::nullopt},
          direction_(direction),
          timeout_(timeout) {}

    void load_packet(std::span<const std::uint32_t> packet) override {
        std::memcpy(jobs_.send_buffer->get_words(), packet.data(), jobs_.size.count);
        if (direction_ == Direction::to_host) jobs_.upload->run_once(timeout_);
    }
    void transfer_packet() override {
        if (direction_ != Direction::to_host) jobs_.upload->run_once(timeout_);
        if (direction_ != Direction::to_device) jobs_.download->run_once(timeout_);
    }
    void read_packet(std::span<std::uint32_t> packet) override {
        if (direction_ == Direction::to_device) jobs_.download->run_once(timeout_);
        std::memcpy(packet.data(), jobs_.receive_buffer->get_words(), jobs_.size.count);
    }

private:
    RoundTripJobs jobs_;
    Direction direction_;
    Seconds timeout_;
};

class JobStreamChannel final : public StreamChannel {
public:
    JobStreamChannel(Device& device, NumaNode& host, Bytes batch_size, Seconds timeout)
        : jobs_{&device, &host, batch_size}, timeout_(timeout) {}

    [[nodiscard]] std::uint64_t* get_words() const override {
        return reinterpret_cast<std::uint64_t*>(jobs_.send_buffer->get_words());
    }
    void start_batch(const Batch& batch) override {
        if (stalled_job_) return stalled_job_->enqueue_passes(std::make_shared<StartBarrier>(), 0, 1);
        if (batch.block_count == 0) return;
        if (const BatchCopyRange range(batch); range.offset == 0) {
            jobs_.upload->run_once(timeout_);
        } else if (range.bytes > 0) {
            prepare_upload({{range.offset}, {range.bytes}}, Fault::none)->run_once(timeout_);
        }
        jobs_.download->run_once(timeout_);
        verify_batch(reinterpret_cast<const std::uint64_t*>(jobs_.receive_buffer->get_words()), batch,
                     status_);
    }
    bool is_done() override { return !stalled_job_ || stalled_job_->wait_until(Clock::now()); }
    [[nodiscard]] const StreamStatus& get_status() const override { return status_; }
    void set_stalled(bool is_stalled) override {
        stalled_job_ = is_stalled ? prepare_upload({{}, jobs_.size}, Fault::stall) : nullptr;
    }

private:
    [[nodiscard]] std::unique_ptr<Job> prepare_upload(Range range, Fault fault) const {
        return jobs_.prepare_copy(*jobs_.send_buffer, *jobs_.device_buffer, range, fault);
    }

    RoundTripJobs jobs_;
    std::unique_ptr<Job> stalled_job_;
    Seconds timeout_;
    StreamStatus status_{.signature = StreamStatus::response_signature};
};

}  // namespace

void check_copy_support(Device& device, const NumaNode& host, Bytes size) {
    TransferSpec spec{{{select_host_memory_kind(device), &host}}, {{MemoryKind::device, &device}}, size};
    for (int direction = 0; direction < 2; ++direction, std::swap(spec.sources, spec.destinations)) {
        if (const SupportResult support = device.check_support(select_engine_kind(device), spec); !support)
            throw Error(ErrorCode::unavailable, support.error());
    }
}

std::vector<LatencyPath> make_job_latency_paths(Device& device, NumaNode& host) {
    std::vector<LatencyPath> paths;
    const auto open_probe = [&device, &host](Direction direction, Bytes size, Seconds timeout) {
        return std::make_unique<JobLatencyProbe>(device, host, direction, size, timeout);
    };
    const bool is_dma = select_engine_kind(device) == EngineKind::dma;
    add_paths_for_each_direction(paths, is_dma ? "dma" : "kernel", open_probe);
    for (LatencyPath& path : paths)
        path.check_support = [&device, &host](Bytes size) { check_copy_support(device, host, size); };
    return paths;
}

std::unique_ptr<StreamChannel> open_job_stream_channel(Device& device, NumaNode& host, Bytes batch_size,
                                                       Seconds timeout) {
    return std::make_unique<JobStreamChannel>(device, host, batch_size, timeout);
}

}  // namespace ferry
