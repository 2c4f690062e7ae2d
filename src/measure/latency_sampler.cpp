#include "measure/latency_sampler.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <utility>

#include "core/mismatch.h"
#include "pattern/host_pattern.h"

namespace ferry {
namespace {

constexpr SampleCountLimits latency_sample_limits{.min = 5, .max = 2000};

class LatencySampler {
public:
    explicit LatencySampler(LatencySamplerConfig config) : config_(std::move(config)) {}

    /// Samples for up to 0.1 s, so that the caller can apply a timeout. `sample_count` and `elapsed` cover
    /// the earlier batches.
    void sample_batch(std::size_t sample_count, Seconds elapsed) {
        config_.cpu->bind_current_thread();
        const auto deadline = get_deadline(Seconds{0.1});
        nanoseconds.clear();
        duration = {};
        // Each batch runs on a new thread, whose caches are cold.
        const auto warmup_deadline = get_deadline(Seconds{0.002});
        for (int index = 0; index < warmup_count_ || (index < 20 && Clock::now() < warmup_deadline); ++index)
            time_packet(Fault::none);
        warmup_count_ = 1;
        for (const auto start = Clock::now(); !session_->is_stop_requested();) {
            nanoseconds.push_back(time_packet(std::exchange(config_.fault, Fault::none)));
            const auto now = Clock::now();
            duration = now - start;
            if (now > deadline || is_sampling_done(config_.sampling, sample_count + nanoseconds.size(),
                                                   elapsed + duration, latency_sample_limits))
                break;
        }
    }

    std::vector<double> nanoseconds;  ///< the samples of the last batch
    Seconds duration{};               ///< of the last batch, without warm-up

private:
    double time_packet(Fault fault) {
        ++sequence_;
        fill_word_range(packet_.data(), {0, packet_.size()}, {.seed = seed_ + sequence_}, false);
        for (std::uint32_t& word : packet_) word = (word & ~1U) | (sequence_ & 1U);
        const std::uint32_t flipped_bit = fault == Fault::flip ? 1U << 5U : 0;
        std::uint32_t& middle_word = packet_[words_in(config_.size) / 2];
        middle_word ^= flipped_bit;
        LatencyProbe& probe = *config_.probe;
        probe.load_packet(packet_);
        if (fault == Fault::stall) spin_until(*session_, [] { return false; }, config_.timeout, "the packet");

        const auto start = Clock::now();
        if (fault != Fault::drop) probe.transfer_packet();
        const std::chrono::duration<double, std::nano> time = Clock::now() - start;

        probe.read_packet(received_);
        middle_word ^= flipped_bit;
        if (std::memcmp(packet_.data(), received_.data(), config_.size.count) != 0)
            throw make_corruption_error();
        return time.count();
    }

    Error make_corruption_error() {
        // The padding after `size` bytes is not transferred, so it must not count as a mismatch.
        std::vector<std::uint32_t> actual = packet_;
        std::memcpy(actual.data(), received_.data(), config_.size.count);
        VerifyResult result;
        for (std::size_t index = 0; index < actual.size(); ++index) {
            if (actual[index] != packet_[index] && result.bad_word_count++ == 0)
                result.first_mismatch = Mismatch{word_size * index, packet_[index], actual[index]};
        }
        return {ErrorCode::corrupt, fmt::format("packet {} has {}", sequence_, describe_mismatch(result))};
    }

    LatencySamplerConfig config_;
    const SessionState* session_ = &config_.health->get_session();
    std::vector<std::uint32_t> packet_ = std::vector<std::uint32_t>(get_packet_word_count(config_.size));
    std::vector<std::uint32_t> received_ = packet_;
    std::uint32_t seed_ = std::random_device{}();
    std::uint32_t sequence_ = 0;
    int warmup_count_ = std::max(2, config_.sampling.warmup_count);
};

}  // namespace

SampleAccumulator measure_latency_samples(const LatencySamplerConfig& config,
                                          const std::function<void(std::span<const double>)>& on_samples) {
    const SessionState& session = config.health->get_session();
    const auto sampler = std::make_shared<LatencySampler>(config);
    SampleAccumulator samples;
    Stopwatch stopwatch(session);
    Seconds elapsed{};
    while (!is_sampling_done(config.sampling, samples.get_count(), elapsed, latency_sample_limits)) {
        const Seconds batch_duration = repeat_if_suspended(session, [&] {
            // A driver's blocking waits have no timeout, and polling instead would change the latency.
            call_with_timeout(
                config.health, config.timeout + Seconds{1}, "a packet",
                std::bind_front(&LatencySampler::sample_batch, sampler, samples.get_count(), elapsed));
            return sampler->duration;
        });
        for (const double time : sampler->nanoseconds) samples.add(time);
        on_samples(sampler->nanoseconds);
        // A duration is wall time, whereas a budget excludes warm-up.
        elapsed = config.sampling.duration ? stopwatch.read_elapsed() : elapsed + batch_duration;
    }
    return samples;
}

Seconds measure_clock_overhead() {
    constexpr int read_count = 100;
    std::vector<double> overheads(101);
    for (double& overhead : overheads) {
        const auto start = Clock::now();
        auto end = start;
        for (int index = 0; index < read_count; ++index) end = Clock::now();
        overhead = Seconds{end - start}.count() / read_count;
    }
    return Seconds{compute_statistics(std::move(overheads)).median};
}

}  // namespace ferry
