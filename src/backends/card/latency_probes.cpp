// Single packets from a card, to the host or to a GPU.

#include <algorithm>
#include <cstring>

#include "backends/card/context.h"
#include "core/mismatch.h"

namespace ferry::card {
namespace {

/// Reads packets from the card into the destination. A subclass supplies their data.
class CardSource : public PacketSource {
public:
    CardSource(SharedContext context, Bytes size)
        : context_(std::move(context)), read_request_{.size = size} {}

    void set_destination(void* destination) final {
        read_request_.host_address = destination;
        mapping_ = context_->get_driver().map_memory(destination, read_request_.size);
    }
    void send_packet() override { context_->get_driver().run_transfer(read_request_); }
    void normalize_packet(std::span<std::uint32_t> /*received*/) override {}

protected:
    SharedContext context_;
    DmaRequest read_request_;

private:
    std::shared_ptr<void> mapping_;
};

/// Uploads each packet to the card's memory first.
class MemorySource final : public CardSource {
public:
    MemorySource(const SharedContext& context, Device& host, Bytes size)
        : CardSource(context, size),
          scratch_(context->allocate_scratch(size)),
          staging_buffer_(context->allocate_host_buffer(host, size)) {
        read_request_.card_address = scratch_->offset;
    }

    void load_packet(std::span<const std::uint32_t> packet) override {
        const Bytes size = read_request_.size;
        std::memcpy(staging_buffer_.get(), packet.data(), size.count);
        context_->get_driver().run_transfer({true, staging_buffer_.get(), scratch_->offset, size});
    }

private:
    std::shared_ptr<const Range> scratch_;
    std::shared_ptr<void> staging_buffer_;
};

/// Sends each packet from the host through the card.
class LoopbackSource final : public CardSource {
public:
    LoopbackSource(const SharedContext& context, Device& host, Bytes size)
        : CardSource(context, size), staging_buffer_(context->allocate_host_buffer(host, size)) {}

    ~LoopbackSource() override {
        try {
            if (pending_transfer_) send_packet();
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): this only completes a posted read
        }
    }

    void load_packet(std::span<const std::uint32_t> packet) override {
        std::memcpy(staging_buffer_.get(), packet.data(), read_request_.size.count);
        completed_transfer_.reset();
        pending_transfer_ = std::make_unique<LoopbackTransfer>(context_, read_request_);
    }

    void send_packet() override {
        // Keeping the transfer defers the join of its thread until after the timed interval.
        completed_transfer_ = std::move(pending_transfer_);
        completed_transfer_->send_and_wait(staging_buffer_.get());
    }

private:
    std::shared_ptr<void> staging_buffer_;
    std::unique_ptr<LoopbackTransfer> pending_transfer_;
    std::unique_ptr<LoopbackTransfer> completed_transfer_;
};

class CounterSource final : public CardSource {
public:
    using CardSource::CardSource;

    void load_packet(std::span<const std::uint32_t> packet) override { loaded_packet_ = packet; }

    void normalize_packet(std::span<std::uint32_t> received) override {
        const auto words = received.first(words_in(read_request_.size));
        const VerifyResult result = verify_counter(words, next_value_.value_or(words.front()));
        if (result.first_mismatch)
            throw Error(ErrorCode::corrupt, "the card's counter has " + describe_mismatch(result));
        next_value_ = words.back() + 1;
        std::ranges::copy(loaded_packet_, received.begin());
    }

private:
    std::span<const std::uint32_t> loaded_packet_;
    std::optional<std::uint32_t> next_value_;
};

/// Times packets from a CardSource to host memory.
class CardDmaProbe final : public LatencyProbe {
public:
    CardDmaProbe(const SharedContext& context, Device& host, Bytes size)
        : size_(size),
          destination_(context->allocate_host_buffer(host, size)),
          source_(make_packet_source(context, host, size)) {
        source_->set_destination(destination_.get());
    }

    void load_packet(std::span<const std::uint32_t> packet) override { source_->load_packet(packet); }
    void transfer_packet() override { source_->send_packet(); }
    void read_packet(std::span<std::uint32_t> packet) override {
        std::memcpy(packet.data(), destination_.get(), size_.count);
        source_->normalize_packet(packet);
    }

private:
    Bytes size_;
    std::shared_ptr<void> destination_;
    std::unique_ptr<PacketSource> source_;
};

}  // namespace

std::unique_ptr<PacketSource> make_packet_source(const SharedContext& context, Device& host, Bytes size) {
    context->validate_size(size);
    if (context->get_mode() == CardMode::memory) return std::make_unique<MemorySource>(context, host, size);
    if (context->get_mode() == CardMode::loopback)
        return std::make_unique<LoopbackSource>(context, host, size);
    return std::make_unique<CounterSource>(context, size);
}

std::vector<LatencyPath> make_latency_paths(const SharedContext& context, Device& host) {
    if (context->get_mode() == CardMode::memory) return {};
    const auto open_probe = [context, &host](Bytes size, Seconds /*timeout*/) {
        return std::make_unique<CardDmaProbe>(context, host, size);
    };
    const char* name = context->get_mode() == CardMode::loopback ? "dma-roundtrip" : "dma-d2h";
    return {{name, open_probe, std::bind_front(&CardContext::validate_size, context)}};
}

}  // namespace ferry::card
