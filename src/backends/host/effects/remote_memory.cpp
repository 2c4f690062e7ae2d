// Memory on a remote NUMA node has a higher latency.

#include <algorithm>

#include "backends/host/effects/common.h"

namespace ferry::host::effects {

Experiment make_remote_memory_experiment(const HostContext& host) {
    if (host.nodes.size() < 2) throw Error(ErrorCode::unavailable, "there is only one NUMA node");
    const auto get_index = [](const NumaNode* node) -> double { return node->get_info().index; };
    const auto get_node = [host, get_index](double index) {
        return *std::ranges::find(host.nodes, static_cast<int>(index), get_index);
    };
    const auto cost = [host, get_node](double index) {
        const auto buffer = get_node(index)->allocate_buffer(MemoryKind::pageable, host.get_uncached_size());
        if (buffer->get_placement().is_misplaced)
            throw Error(ErrorCode::unavailable, "pages were not allocated on the requested NUMA node");
        return host.measure_load_latency(*buffer, buffer->size());
    };
    const auto predict = [local = host.nodes.front(), get_node](double index, const CostFunction&) {
        const auto distance = local->get_link(*get_node(index)).numa_distance;
        return distance ? std::optional(*distance / 10.0) : std::nullopt;
    };
    return {{"node", 0, static_cast<double>(host.nodes.size() - 1)},
            {{"dependent loads", to_vector(host.nodes, get_index), cost, predict}},
            "A load from another NUMA node's memory crosses the interconnect. The prediction is the "
            "firmware's NUMA distance.",
            "Bind threads and their memory to one NUMA node, with numactl or by first touch.",
            "The firmware's distances are approximate, and usually too large."};
}

}  // namespace ferry::host::effects
