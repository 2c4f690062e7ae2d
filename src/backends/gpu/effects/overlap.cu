// A copy engine and the SMs can process different chunks concurrently.

#include "backends/gpu/effects/launch.h"

namespace ferry::gpu::effects {
namespace {

constexpr std::size_t word_count = 16U << 20U;

__host__ __device__ unsigned run_busy_work(unsigned word, unsigned iteration_count) {
    for (unsigned i = 0; i < iteration_count; ++i) word = (word ^ (word >> 15U)) * 0x9E3779B1U;
    return word;
}

__global__ void compute_kernel(const unsigned* words, std::size_t size, unsigned iteration_count,
                               unsigned* total) {
    unsigned sum = 0;
    for (std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < size;
         i += std::size_t{gridDim.x} * blockDim.x)
        sum += run_busy_work(words[i], iteration_count);
    reduce_block_sum(total, sum);
}

}  // namespace

Experiment make_overlap_experiment(const SharedBenchmarkContext& context) {
    const SharedWords host = context->allocate_words(MemoryKind::pinned, 4.0 * word_count);
    const SharedWords device = context->allocate_words(MemoryKind::device, 4.0 * word_count);
    // A sum of so many equal words would keep only their lowest bits, so one differs.
    std::fill_n(host.get(), word_count, 7U);
    *host = 8;
    const auto get_expected_sum = [](unsigned iteration_count) {
        return run_busy_work(8, iteration_count) +
               static_cast<unsigned>(word_count - 1) * run_busy_work(7, iteration_count);
    };
    const auto enqueue_copy = [=](std::size_t first, std::size_t size, StreamHandle stream) {
        enqueue_memcpy(device.get() + first, host.get() + first, 4 * size, stream, GPU(MemcpyHostToDevice));
    };
    const auto enqueue_kernel = [=](std::size_t first, std::size_t size, unsigned iteration_count) {
        launch_grid(*context, compute_kernel, device.get() + first, size, iteration_count, context->total);
    };

    // The kernel is calibrated to take as long as the copy.
    const double copy_time =
        context->time_on_device(0, [&] { enqueue_copy(0, word_count, context->stream); });
    const auto iteration_count =
        static_cast<unsigned>(1 + 256 * copy_time / context->time_on_device(get_expected_sum(256), [&] {
            enqueue_kernel(0, word_count, 256);
        }));
    const double compute_time = context->time_on_device(
        get_expected_sum(iteration_count), [&] { enqueue_kernel(0, word_count, iteration_count); });

    const auto measure_cost = [=](double chunk_count) {
        const std::size_t size = word_count / static_cast<std::size_t>(chunk_count);
        return context->time_on_host(
            get_expected_sum(iteration_count), [&] { fill_sequence(*context, device.get(), word_count, 0); },
            [&] {
                for (std::size_t first = 0; first < word_count; first += size) {
                    enqueue_copy(first, size, context->second_stream);
                    check_result(GPU(EventRecord)(context->event, context->second_stream), "record an event");
                    check_result(GPU(StreamWaitEvent)(context->stream, context->event, 0),
                                 "wait for an event");
                    enqueue_kernel(first, size, iteration_count);
                }
            });
    };
    const auto predict = [copy_time, compute_time](double chunk_count, const CostFunction&) {
        return (std::max(copy_time, compute_time) + std::min(copy_time, compute_time) / chunk_count) /
               (copy_time + compute_time);
    };
    return {
        {"chunks", 1, 1024, false, true},
        {{"copy, then compute", make_geometric_sequence(1, 16), measure_cost, predict}},
        "While the kernel processes one chunk, the copy engine transfers the next. Only the first copy and "
        "the last kernel do not overlap, so with equal copy and kernel times the total approaches half.",
        "Split the data into chunks, copy from pinned memory on one stream, and compute on another.",
        "Each chunk adds the launch overhead of a copy and a kernel."};
}

}  // namespace ferry::gpu::effects
