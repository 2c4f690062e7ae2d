#pragma once

#include "backends/gpu/engines.h"

namespace ferry::gpu {

struct ProbeConfig {
    SharedContext context;
    NumaNode* node = nullptr;
    Direction direction = Direction::to_device;
    Bytes size{};
    Seconds timeout{};
    std::shared_ptr<const DeviceHealth> card_health{};  ///< set if a card writes to the probe's memory
};

/// Owns the buffers of a latency path between a GPU and the host. Subclasses implement the transfer.
class GpuProbe : public LatencyProbe {
public:
    /// The GPU must be current. `alignment` applies to the packet in device memory.
    explicit GpuProbe(ProbeConfig config, Bytes alignment = Bytes{256});
    ~GpuProbe() override;

    void load_packet(std::span<const std::uint32_t> packet) override;
    void read_packet(std::span<std::uint32_t> packet) override;

protected:
    /// The parts of the pinned buffer, each on its own pages.
    struct PinnedSegments {
        std::span<std::uint32_t> staging;  ///< for untimed uploads and downloads
        std::span<std::uint32_t> source;
        std::span<std::uint32_t> destination;
        DoorbellFlags* flags = nullptr;
    };

    [[nodiscard]] bool has_h2d() const { return config_.direction != Direction::to_host; }
    [[nodiscard]] bool has_d2h() const { return config_.direction != Direction::to_device; }
    [[nodiscard]] const ProbeConfig& get_config() const { return config_; }
    [[nodiscard]] const PhysicalGpu& get_gpu() const { return config_.context->get_gpu(); }
    [[nodiscard]] StreamHandle get_stream() const { return stream_.get(); }
    [[nodiscard]] const PinnedSegments& get_host() const { return host_; }
    /// Returns the host address to which a card writes its packets.
    [[nodiscard]] virtual void* get_source_address() const { return host_.source.data(); }
    /// These accessors return device addresses, for kernels.
    [[nodiscard]] const PinnedSegments& get_mapped() const { return mapped_; }
    [[nodiscard]] const PacketBuffers& get_buffers() const { return buffers_; }

    void enqueue_copy(void* destination, const void* source) const {
        enqueue_memcpy(destination, source, config_.size.count, get_stream());
    }
    void synchronize_stream() const { check_result(GPU(StreamSynchronize)(get_stream()), "send a packet"); }

private:
    /// Copies with a kernel, since background traffic can occupy the copy engines for a long time.
    void copy_untimed(const void* source, void* destination) const;

    ProbeConfig config_;
    std::unique_ptr<Buffer> pinned_buffer_;
    std::shared_ptr<void> device_memory_;
    PinnedSegments host_;
    PinnedSegments mapped_;
    PacketBuffers buffers_;
    Stream stream_ = get_gpu().make_stream();
};

}  // namespace ferry::gpu
