#include <fmt/format.h>

#include <atomic>
#include <cstring>

#include "backends/host/node.h"

namespace ferry::host {
namespace {

/// The peer thread polls a sequence number, copies the packet into its own memory and acknowledges it. For a
/// round trip it also copies the packet back.
class ThreadProbe final : public LatencyProbe {
public:
    ThreadProbe(NumaNode& local, NumaNode& peer, bool is_round_trip, Bytes size, Seconds timeout)
        : size_(size),
          timeout_(timeout),
          session_(&local.get_session()),
          send_buffer_(peer.allocate_buffer(MemoryKind::pageable, round_up(size, 4_KiB))),
          peer_buffer_(peer.allocate_buffer(MemoryKind::pageable, send_buffer_->size())),
          return_buffer_(is_round_trip ? local.allocate_buffer(MemoryKind::pageable, send_buffer_->size())
                                       : nullptr),
          peer_thread_(peer.get_thread_pool(), 1) {
        peer_thread_.start_task([this](std::size_t /*rank*/) { run_responder(); });
    }
    ~ThreadProbe() override { sent_count_ = stop_sentinel; }

    void load_packet(std::span<const std::uint32_t> packet) override { packet_ = packet; }

    void transfer_packet() override {
        std::memcpy(send_buffer_->get_words(), packet_.data(), size_.count);
        sent_count_.store(++packet_count_, std::memory_order_release);
        const auto is_acknowledged = [this] {
            return acknowledged_count_.load(std::memory_order_acquire) == packet_count_;
        };
        spin_until(*session_, is_acknowledged, timeout_, "the peer thread's acknowledgment");
        if (return_buffer_) std::memcpy(received_.data(), return_buffer_->get_words(), size_.count);
    }

    void read_packet(std::span<std::uint32_t> packet) override {
        std::memcpy(packet.data(), return_buffer_ ? received_.data() : peer_buffer_->get_words(),
                    size_.count);
    }

private:
    static constexpr std::uint64_t stop_sentinel = ~std::uint64_t{0};

    void run_responder() {
        for (std::uint64_t last_count = 0, count = 0; count != stop_sentinel;
             count = sent_count_.load(std::memory_order_acquire)) {
            if (count == last_count) continue;
            std::memcpy(peer_buffer_->get_words(), send_buffer_->get_words(), size_.count);
            if (return_buffer_)
                std::memcpy(return_buffer_->get_words(), peer_buffer_->get_words(), size_.count);
            acknowledged_count_.store(last_count = count, std::memory_order_release);
        }
    }

    // CPUs fetch cache lines in pairs, so avoiding false sharing takes 128 bytes.
    alignas(128) std::atomic<std::uint64_t> sent_count_{0};
    alignas(128) std::atomic<std::uint64_t> acknowledged_count_{0};
    alignas(128) std::uint64_t packet_count_ = 0;
    std::span<const std::uint32_t> packet_;
    alignas(128) Bytes size_;
    Seconds timeout_;
    const SessionState* session_;
    std::vector<std::uint32_t> received_ = std::vector<std::uint32_t>(get_packet_word_count(size_));
    std::unique_ptr<Buffer> send_buffer_;
    std::unique_ptr<Buffer> peer_buffer_;
    std::unique_ptr<Buffer> return_buffer_;
    ThreadGroup peer_thread_;
};

}  // namespace

std::vector<LatencyPath> HostNode::get_latency_paths(Device& peer, NumaNode& /*host*/) {
    NumaNode* const peer_node = peer.as_numa_node();
    if (peer_node == nullptr) return {};
    const bool is_local = peer_node == this;
    const auto open_probe = [this, peer_node, is_local](bool is_round_trip, Bytes size, Seconds timeout) {
        const DeviceInfo& info = peer_node->get_info();
        if (info.processor_count < (is_local ? 2 : 1))
            throw Error(ErrorCode::unavailable, fmt::format("the path needs a second CPU, but {} has {}",
                                                            get_display_name(info), info.processor_count));
        return std::make_unique<ThreadProbe>(*this, *peer_node, is_round_trip, size, timeout);
    };
    return {{is_local ? "core-oneway" : "node-oneway", std::bind_front(open_probe, false)},
            {is_local ? "core-roundtrip" : "node-roundtrip", std::bind_front(open_probe, true)}};
}

}  // namespace ferry::host
