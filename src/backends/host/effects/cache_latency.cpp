// Load latency rises in a step each time that the working set exceeds a cache level.

#include <unistd.h>

#include "backends/host/effects/common.h"

namespace ferry::host::effects {

Experiment make_cache_latency_experiment(const HostContext& host) {
    const std::shared_ptr<Buffer> buffer = host.allocate_buffer(host.get_uncached_size() * 2);
    const auto max_working_set = static_cast<double>(buffer->size().count);
    std::vector<double> cache_sizes;
    for (const int level : {_SC_LEVEL1_DCACHE_SIZE, _SC_LEVEL2_CACHE_SIZE}) {
        if (const long size = sysconf(level); size > 0) cache_sizes.push_back(static_cast<double>(size));
    }
    cache_sizes.push_back(static_cast<double>(host.get_info().cache_size.count));
    const std::vector<double> sizes = make_geometric_sequence(4096, max_working_set);
    const auto cost = [host, buffer](double size) {
        return host.measure_load_latency(*buffer, {static_cast<std::uint64_t>(size)});
    };
    return {{"working set", 1024, max_working_set, true, true},
            {{"dependent loads", sizes, cost, make_cache_level_prediction(sizes, cache_sizes)}},
            "Each load depends on the previous one, in an order that defeats the prefetchers. Latency is "
            "constant while the working set fits a cache level. The model places the steps at the cache "
            "sizes, and takes each level's latency from its first point.",
            "Process data in blocks that fit a cache level, and prefer arrays to linked structures.",
            "TLB misses add further steps, and other processes or guests share the last-level cache."};
}

}  // namespace ferry::host::effects
