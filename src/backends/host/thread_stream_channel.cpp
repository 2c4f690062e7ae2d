#include <cstring>

#include "backends/host/node.h"
#include "pattern/host_stream.h"

namespace ferry::host {
namespace {

class ThreadStreamChannel final : public StreamChannel {
public:
    ThreadStreamChannel(const StreamConfig& config, NumaNode& node, NumaNode& host)
        : is_to_host_(config.direction == Direction::to_host),
          host_buffer_(host.allocate_buffer(MemoryKind::pageable, config.batch_size)),
          device_buffer_(node.allocate_buffer(MemoryKind::pageable, config.batch_size)),
          device_thread_(node.get_thread_pool(), 1) {}

    [[nodiscard]] std::uint64_t* get_words() const override {
        return reinterpret_cast<std::uint64_t*>(host_buffer_->get_words());
    }

    void start_batch(const Batch& batch) override {
        if (!is_stalled_)
            device_thread_.start_task([this, batch](std::size_t /*rank*/) { transfer_batch(batch); });
    }

    bool is_done() override { return !is_stalled_ && device_thread_.is_idle(); }
    [[nodiscard]] const StreamStatus& get_status() const override { return status_; }
    void set_stalled(bool is_stalled) override { is_stalled_ = is_stalled; }

private:
    void transfer_batch(const Batch& batch) {
        auto* const device_words = reinterpret_cast<std::uint64_t*>(device_buffer_->get_words());
        const BatchCopyRange range(batch);
        if (is_to_host_) {
            fill_batch(device_words, batch, false);
            std::memcpy(get_words() + range.first_word, device_words + range.first_word, range.bytes);
        } else {
            std::memcpy(device_words + range.first_word, get_words() + range.first_word, range.bytes);
            verify_batch(device_words, batch, status_);
        }
        status_.signature = StreamStatus::response_signature;
    }

    bool is_to_host_;
    bool is_stalled_ = false;
    std::unique_ptr<Buffer> host_buffer_;
    std::unique_ptr<Buffer> device_buffer_;
    StreamStatus status_;
    ThreadGroup device_thread_;
};

}  // namespace

StreamChannels HostNode::open_stream_channels(const StreamConfig& config, NumaNode& host) {
    return make_double_buffer<ThreadStreamChannel>(config, *this, host);
}

}  // namespace ferry::host
