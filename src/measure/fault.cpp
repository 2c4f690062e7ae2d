#include "measure/fault.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "pattern/pointer_chase.h"

namespace ferry {
namespace {

void flip_bit(const Region& region, const Pattern& expected, std::uint64_t word_index) {
    constexpr std::uint32_t bit = 1U << 13U;
    Pattern word_pattern;
    word_pattern.flipped_bits =
        get_pattern_word(word_pattern, 0) ^ get_pattern_word(expected, word_index) ^ bit;
    region.buffer->fill_range({region.range.offset + word_size * word_index, word_size}, word_pattern);
}

/// Forwards to `inner_`, and injects `Fault::flip` or `Fault::stall`.
class FaultyJob final : public Job {
public:
    FaultyJob(std::unique_ptr<Job> inner, const TransferRequest& request, Fault fault,
              const Pattern& expected)
        : inner_(std::move(inner)), expected_(expected) {
        if (fault == Fault::stall) held_barrier_ = std::make_shared<StartBarrier>();
        if (fault != Fault::flip) return;
        if (!request.destinations.empty()) {
            flipped_region_ = request.destinations.back();
        } else if (request.access == Access::bulk) {
            flip_middle_bit(request.sources.front(), expected);
        } else {
            // A pointer chase reads few words, but its first pass starts at this one.
            flip_bit(request.sources.front(), expected, PointerChase(request.bytes).get_start_index(1));
        }
    }
    ~FaultyJob() override {
        if (held_barrier_) held_barrier_->release(Clock::now());
    }

    [[nodiscard]] std::vector<KernelVariant> get_variants() const override { return inner_->get_variants(); }
    [[nodiscard]] int get_max_pass_count() const override { return inner_->get_max_pass_count(); }
    void enqueue_passes(const std::shared_ptr<StartBarrier>& barrier, std::size_t variant_index,
                        int pass_count) override {
        inner_->enqueue_passes(held_barrier_ ? held_barrier_ : barrier, variant_index, pass_count);
    }

    bool wait_until(Clock::time_point deadline) override {
        const bool is_complete = inner_->wait_until(deadline);
        if (!held_barrier_) return is_complete;
        // A GPU's barrier kernel expires after about 1 s. The completion that follows is withheld.
        std::this_thread::sleep_until(deadline);
        return false;
    }

    JobResult get_result() override {
        JobResult result = inner_->get_result();
        if (flipped_region_) flip_middle_bit(*flipped_region_, expected_);
        return result;
    }

private:
    std::unique_ptr<Job> inner_;
    Pattern expected_;
    std::optional<Region> flipped_region_;
    std::shared_ptr<StartBarrier> held_barrier_;
};

}  // namespace

void flip_middle_bit(const Region& region, const Pattern& expected) {
    flip_bit(region, expected, words_in(region.range.size) / 2);
}

std::unique_ptr<Job> prepare_job_with_fault(Device& device, EngineKind kind, TransferRequest request,
                                            Fault fault, const Pattern& expected) {
    if (fault == Fault::drop) {
        // A pointer chase rounds its size up to a power of two, so it must lose half.
        const Bytes half_size = round_down(request.bytes / 2, word_size);
        const bool is_chase = request.access != Access::bulk;
        request.bytes = request.bytes - (is_chase ? half_size : std::clamp(half_size, word_size, 4_KiB));
    }
    std::unique_ptr<Job> job = device.prepare_job(kind, request);
    if (fault == Fault::none) return job;
    return std::make_unique<FaultyJob>(std::move(job), request, fault, expected);
}

}  // namespace ferry
