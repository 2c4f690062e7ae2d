// What a programmer gets without ferry: memcpy and plain loops on the same memory, and plain cudaMemcpy.
// Usage: ferry_baseline memcpy SIZE THREADS | read SIZE WIDTH | write SIZE WIDTH | X2Y SIZE
// X and Y are h for pinned, p for pageable or d for device memory. Prints bytes per second.

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "backends/registry.h"
#include "backends/window/loops.h"
#include "core/partition.h"
#include "core/strings.h"
#include "ferry/error.h"
#include "pattern/pattern.h"
#include "stats/statistics.h"

#ifdef FERRY_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace ferry {
namespace {

constexpr int sample_count = 11;

std::vector<double> time_memcpy(NumaNode& node, Bytes size, int thread_count) {
    const auto source = node.allocate_buffer(MemoryKind::pageable, size);
    const auto destination = node.allocate_buffer(MemoryKind::pageable, size);
    source->fill_range({{}, size}, {});
    return node.time_parallel(thread_count, sample_count, [&](std::size_t rank) {
        const WordRange range =
            partition_range(words_in(size), 64, static_cast<std::size_t>(thread_count), rank);
        std::memcpy(destination->get_words() + range.first, source->get_words() + range.first,
                    range.count * word_size.count);
    });
}

template <typename Word>
[[gnu::always_inline]] inline void run_plain_loop(void* memory, Bytes size, bool is_write) {
    auto* const words = static_cast<volatile Word*>(memory);
    const std::size_t count = size.count / sizeof(Word);
    Word sum{};
    for (std::size_t i = 0; i < count && is_write; ++i) words[i] = sum;
    for (std::size_t i = 0; i < count && !is_write; ++i) sum ^= words[i];
    words[0] = sum;
}

#ifdef __x86_64__
[[gnu::target("avx")]] void run_loop_32(void* memory, Bytes size, bool is_write) {
    run_plain_loop<window::WordOf<32>::Type>(memory, size, is_write);
}
[[gnu::target("avx512f")]] void run_loop_64(void* memory, Bytes size, bool is_write) {
    run_plain_loop<window::WordOf<64>::Type>(memory, size, is_write);
}
#endif

std::vector<double> time_plain_loop(NumaNode& node, Bytes size, int width, bool is_write) {
    const std::map<int, void (*)(void*, Bytes, bool)> loops{{1, run_plain_loop<std::uint8_t>},
                                                            {2, run_plain_loop<std::uint16_t>},
                                                            {4, run_plain_loop<std::uint32_t>},
                                                            {8, run_plain_loop<std::uint64_t>},
                                                            {16, run_plain_loop<window::WordOf<16>::Type>},
#ifdef __x86_64__
                                                            {32, run_loop_32},
                                                            {64, run_loop_64}
#endif
    };
    const auto buffer = node.allocate_buffer(MemoryKind::pageable, size);
    node.reserve_cpu()->bind_current_thread();
    const std::uint64_t repeat_count = 1 + (8_MiB).count / size.count;
    std::vector<double> times(sample_count);
    for (double& time : times) {
        const auto start = Clock::now();
        for (std::uint64_t repeat = 0; repeat < repeat_count; ++repeat)
            loops.at(width)(buffer->get_words(), size, is_write);
        time = Seconds{Clock::now() - start}.count() / static_cast<double>(repeat_count);
    }
    return times;
}

#ifdef FERRY_WITH_CUDA
void check_cuda(cudaError_t result) {
    if (result != cudaSuccess) throw Error(ErrorCode::failed, cudaGetErrorString(result));
}

std::shared_ptr<void> allocate_operand(NumaNode& node, char kind, Bytes size) {
    if (kind == 'p') {
        // The same page size and placement as in ferry's own rows.
        const std::shared_ptr<Buffer> buffer = node.allocate_buffer(MemoryKind::pageable, size);
        return {buffer, buffer->get_words()};
    }
    void* address = nullptr;
    check_cuda(kind == 'd' ? cudaMalloc(&address, size.count) : cudaMallocHost(&address, size.count));
    return {address, kind == 'd' ? cudaFree : cudaFreeHost};
}

std::shared_ptr<CUevent_st> make_event() {
    cudaEvent_t event = nullptr;
    check_cuda(cudaEventCreate(&event));
    return {event, cudaEventDestroy};
}

std::vector<double> time_cuda_memcpy(NumaNode& node, const std::string& direction, Bytes size) {
    const auto source = allocate_operand(node, direction.front(), size);
    const auto destination = allocate_operand(node, direction.back(), size);
    const auto start = make_event();
    const auto end = make_event();
    const auto enqueue_copy = [&] {
        check_cuda(cudaMemcpyAsync(destination.get(), source.get(), size.count, cudaMemcpyDefault));
    };
    constexpr int copy_count = 4;
    std::vector<double> times(sample_count);
    for (double& time : times) {
        // An untimed copy keeps the GPU busy while the timed ones are queued.
        enqueue_copy();
        check_cuda(cudaEventRecord(start.get()));
        for (int i = 0; i < copy_count; ++i) enqueue_copy();
        check_cuda(cudaEventRecord(end.get()));
        check_cuda(cudaEventSynchronize(end.get()));
        float milliseconds = 0;
        check_cuda(cudaEventElapsedTime(&milliseconds, start.get(), end.get()));
        time = double{milliseconds} / 1000 / copy_count;
    }
    return times;
}
#endif

std::vector<double> measure_times(const std::vector<std::string>& arguments, Bytes size) {
    const Machine machine = open_machine({}, {.kinds = {}});
    NumaNode& node = machine.get_node(0);
    const std::string& operation = arguments.at(1);
    if (operation == "read" || operation == "write")
        return time_plain_loop(node, size, parse_integer(arguments.at(3), 1, 64), operation == "write");
    if (operation == "memcpy") return time_memcpy(node, size, parse_integer(arguments.at(3), 1, max_workers));
#ifdef FERRY_WITH_CUDA
    return time_cuda_memcpy(node, operation, size);
#else
    throw Error(ErrorCode::unavailable, "this build has no CUDA back end");
#endif
}

}  // namespace
}  // namespace ferry

int main(int argc, char** argv) try {
    const std::vector<std::string> arguments(argv, argv + argc);
    const ferry::Bytes size = ferry::parse_size(arguments.at(2));
    const ferry::Seconds time{ferry::compute_statistics(ferry::measure_times(arguments, size)).median};
    fmt::print("{}\n", (size / time).bytes_per_second);
    return 0;
} catch (const std::exception& error) {
    (void)std::fprintf(stderr, "ferry_baseline: %s\n", error.what());
    return 1;
}
