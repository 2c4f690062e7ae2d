// Memory is read in cache lines, and prefetched only where the addresses have a pattern.

#include <numeric>

#include "backends/host/effects/common.h"

namespace ferry::host::effects {
namespace {

// Each word of `buffer` holds its own index.

double measure_independent_loads(const HostContext& host, const std::shared_ptr<Buffer>& buffer,
                                 double stride) {
    const std::uint64_t step = words_in({static_cast<std::uint64_t>(stride)});
    const std::uint64_t load_count = words_in(buffer->size()) / step;
    std::uint32_t checksum = 0;
    std::uint64_t pass_count = 0;
    const double time = host.measure_median_time(1, [&, words = buffer->get_words()](std::size_t /*rank*/) {
        std::uint32_t sum = 0;
#pragma GCC unroll 8
        for (std::uint64_t index = 0; index < load_count * step; index += step) sum += words[index];
        checksum += sum;
        ++pass_count;
    });
    verify_result(checksum,
                  static_cast<std::uint32_t>(pass_count * step * (load_count * (load_count - 1) / 2)));
    return time / static_cast<double>(load_count);
}

/// Each address depends on the previous load, so only a prefetcher can hide the latency.
double measure_dependent_loads(const HostContext& host, const std::shared_ptr<Buffer>& buffer,
                               bool is_shuffled, double stride) {
    constexpr std::uint32_t load_count = 50'000;
    const auto step = static_cast<std::uint32_t>(stride / 4);
    const auto mask = static_cast<std::uint32_t>(words_in(buffer->size()) - 1);
    const auto get_next = [=](std::uint32_t index) {
        return (index * (is_shuffled ? 0x2C9277B5U : 1) + step) & mask;
    };
    std::uint32_t last_index = 0;
    std::uint32_t total_load_count = 0;
    const double time = host.measure_median_time(1, [&, words = buffer->get_words()](std::size_t /*rank*/) {
        std::uint32_t index = last_index;
        for (std::uint32_t i = 0; i < load_count; ++i) index = get_next(words[index]);
        last_index = index;
        total_load_count += load_count;
    });
    std::uint32_t expected = 0;
    while (total_load_count-- > 0) expected = get_next(expected);
    verify_result(last_index, expected);
    return time / load_count;
}

}  // namespace

Experiment make_stride_experiment(const HostContext& host) {
    constexpr double line_size = 64;
    const std::shared_ptr<Buffer> buffer = host.allocate_buffer(host.get_uncached_size());
    std::iota(buffer->get_words(), buffer->get_words() + words_in(buffer->size()), 0U);
    const auto predict = [](double stride, const CostFunction&) {
        return stride <= line_size ? std::optional(stride / 16) : std::nullopt;
    };
    const PredictionFunction no_prediction = make_constant_prediction(std::nullopt);
    const CostFunction independent_cost = std::bind_front(measure_independent_loads, host, buffer);
    const auto dependent_cost = std::bind_front(measure_dependent_loads, host, buffer);
    return {
        {"stride", 16, 65536, true, true},
        {{"in order", {16, 32, 64, 128, 512, 4096}, independent_cost, predict},
         {"dependent, in order", {64, 4096}, std::bind_front(dependent_cost, false), no_prediction},
         {"dependent, shuffled", {64}, std::bind_front(dependent_cost, true), no_prediction}},
        "Memory is read in 64-byte cache lines, so up to that stride the cost of a load is proportional to "
        "the stride. Dependent loads show the prefetcher: it hides most of the latency for sequential "
        "lines, little across pages, and none for shuffled addresses.",
        "Store data in the order in which it is read, with fields that are used together in one cache line.",
        "At small strides the core's throughput is a limit too."};
}

}  // namespace ferry::host::effects
