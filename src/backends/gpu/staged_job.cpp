// Copies between pageable memory and a GPU through pinned slots, on several threads. The driver does the same
// on one thread, which cannot saturate the link.

#include <fmt/format.h>

#include <array>
#include <atomic>
#include <exception>
#include <thread>

#include "backends/gpu/engines.h"
#include "core/containers.h"
#include "core/partition.h"
#include "core/strings.h"

namespace ferry::gpu {
namespace {

constexpr std::size_t max_staging_thread_count = 8;
constexpr Bytes min_chunk_size = 128_KiB;
constexpr Bytes max_chunk_size = 2_MiB;

struct StagingConfig {
    Bytes chunk_size;
    bool is_streaming;  ///< non-temporal stores instead of memcpy
};

/// The state of one thread, which copies one of its slots while the GPU copies the other.
struct StagingWorker {
    std::shared_ptr<StreamResources> resources;
    std::array<std::uint32_t*, 2> slots{};
    Interval interval{};
    std::exception_ptr failure{};

    [[nodiscard]] EventHandle get_slot_event(std::size_t iteration) const {
        return (iteration % 2 == 0 ? resources->start : resources->end).get();
    }
};

std::size_t get_staging_thread_count(Bytes size, const ThreadPool& pool) {
    return std::clamp<std::size_t>(size.count / min_chunk_size.count, 1,
                                   std::min(max_staging_thread_count, pool.get_cpu_count()));
}

class StagedJob final : public Job {
public:
    StagedJob(SharedContext context, const Region& host, const Region& device, Bytes size, bool is_h2d)
        : context_(std::move(context)),
          host_words_(host.get_words()),
          device_words_(device.get_words()),
          word_count_(words_in(size)),
          is_h2d_(is_h2d),
          node_(host.buffer->get_owner().as_numa_node()),
          threads_(node_->get_thread_pool(), get_staging_thread_count(size, *node_->get_thread_pool())) {
        // A thread's first and last chunks overlap with nothing, but each chunk costs driver calls.
        for (const std::size_t chunks_per_thread : {3U, 8U, 32U}) {
            const Bytes chunk_size = std::clamp(round_up(size / (chunks_per_thread * threads_.size()), 4_KiB),
                                                min_chunk_size, max_chunk_size);
            if (!configs_.empty() && configs_.back().chunk_size == chunk_size) continue;
            for (const bool is_streaming : {true, false}) configs_.push_back({chunk_size, is_streaming});
        }

        const std::uint64_t slot_words = words_in(configs_.front().chunk_size);
        slots_ = context_->get_gpu().allocate_pinned(*node_, word_size * slot_words * 2 * threads_.size());
        for (auto* slot = slots_->get_words(); workers_.size() < threads_.size(); slot += 2 * slot_words)
            workers_.push_back({context_->acquire_stream_resources(), {slot, slot + slot_words}});
    }

    ~StagedJob() override {
        is_canceled_ = true;
        threads_.wait();
        for (const StagingWorker& worker : workers_)
            context_->get_gpu().drain_stream(worker.resources->stream.get());
    }

    [[nodiscard]] std::vector<KernelVariant> get_variants() const override {
        return to_vector(configs_, [&](StagingConfig config) {
            const char* const method = config.is_streaming ? "streaming stores" : "memcpy";
            return KernelVariant{"staged",
                                 fmt::format("{}, chunks of {}, {}", format_count(workers_.size(), "thread"),
                                             to_string(config.chunk_size), method)};
        });
    }
    [[nodiscard]] int get_max_pass_count() const override { return 1000; }

    void enqueue_passes(const std::shared_ptr<StartBarrier>& barrier, std::size_t variant_index,
                        int pass_count) override {
        const auto task = [this, barrier, config = configs_.at(variant_index),
                           pass_count](std::size_t worker_index) {
            StagingWorker& worker = workers_[worker_index];
            const Result selected = GPU(SetDevice)(context_->get_gpu().ordinal);
            barrier->arrive_and_wait();
            worker.interval.start = barrier->get_elapsed_time();
            try {
                check_result(selected, "select the GPU");
                for (int pass = 0; pass < pass_count && !is_canceled_; ++pass)
                    transfer_chunks(worker_index, config);
            } catch (const Error&) {
                worker.failure = std::current_exception();
            }
            worker.interval.end = barrier->get_elapsed_time();
        };
        barrier->expect_threads(static_cast<int>(threads_.size()));
        threads_.start_task(task);
    }

    bool wait_until(Clock::time_point deadline) override { return threads_.wait_until(deadline); }

    JobResult get_result() override {
        JobResult result{.interval = workers_.front().interval};
        for (const StagingWorker& worker : workers_) {
            if (worker.failure) std::rethrow_exception(worker.failure);
            result.interval = result.interval.merge_with(worker.interval);
            result.processor_ids.push_back(threads_.get_cpu(result.processor_ids.size()));
        }
        return result;
    }

private:
    /// Performs one worker's part of one pass. Chunks are assigned to workers round-robin.
    void transfer_chunks(std::size_t worker_index, StagingConfig config) const {
        const StagingWorker& worker = workers_[worker_index];
        const std::uint64_t chunk = words_in(config.chunk_size);
        const auto get_chunk_range = [&](std::size_t iteration) {
            const std::uint64_t first =
                std::min(word_count_, (iteration * workers_.size() + worker_index) * chunk);
            return WordRange{first, std::min(chunk, word_count_ - first)};
        };
        if (!is_h2d_) enqueue_dma(worker, 0, get_chunk_range(0));
        for (std::size_t iteration = 0; !is_canceled_; ++iteration) {
            const WordRange range = get_chunk_range(iteration);
            if (range.count == 0) break;
            if (!is_h2d_) enqueue_dma(worker, iteration + 1, get_chunk_range(iteration + 1));
            wait_for_slot(worker, iteration);
            std::uint32_t* const slot = worker.slots.at(iteration % 2);
            std::uint32_t* const host = host_words_ + range.first;
            node_->copy_words(is_h2d_ ? slot : host, is_h2d_ ? host : slot, range.count, config.is_streaming);
            if (is_h2d_) enqueue_dma(worker, iteration, range);
        }
        for (const std::size_t iteration : {0U, 1U}) wait_for_slot(worker, iteration);
    }

    void enqueue_dma(const StagingWorker& worker, std::size_t iteration, WordRange range) const {
        if (range.count == 0) return;
        std::uint32_t* const slot = worker.slots.at(iteration % 2);
        std::uint32_t* const device_words = device_words_ + range.first;
        StreamHandle stream = worker.resources->stream.get();
        enqueue_memcpy(is_h2d_ ? device_words : slot, is_h2d_ ? slot : device_words,
                       range.count * word_size.count, stream,
                       is_h2d_ ? GPU(MemcpyHostToDevice) : GPU(MemcpyDeviceToHost));
        check_result(GPU(EventRecord)(worker.get_slot_event(iteration), stream), "record an event");
    }

    /// Has no timeout: the job's owner enforces the deadline and cancels.
    void wait_for_slot(const StagingWorker& worker, std::size_t iteration) const {
        while (!is_canceled_ && !is_done(GPU(EventQuery)(worker.get_slot_event(iteration))))
            std::this_thread::yield();
    }

    SharedContext context_;
    std::uint32_t* host_words_;
    std::uint32_t* device_words_;
    std::uint64_t word_count_;
    bool is_h2d_;
    NumaNode* node_;
    std::vector<StagingConfig> configs_;
    std::unique_ptr<Buffer> slots_;
    std::vector<StagingWorker> workers_;
    std::atomic<bool> is_canceled_{false};
    ThreadGroup threads_;
};

}  // namespace

std::unique_ptr<Job> prepare_staged_job(const SharedContext& context, const TransferRequest& request) {
    const bool is_h2d = request.sources.front().buffer->get_kind() == MemoryKind::pageable;
    const Region& host = (is_h2d ? request.sources : request.destinations).front();
    const Region& device = (is_h2d ? request.destinations : request.sources).front();
    if (request.engine_options.kernel != "staged" || host.buffer->get_kind() != MemoryKind::pageable ||
        !context->is_local_memory(*device.buffer))
        return nullptr;
    return std::make_unique<StagedJob>(context, host, device, request.bytes, is_h2d);
}

}  // namespace ferry::gpu
