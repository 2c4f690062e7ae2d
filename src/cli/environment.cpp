#include "cli/environment.h"

#include <algorithm>
#include <cstdlib>

#include "backends/device_selector.h"
#include "backends/registry.h"
#include "measure/options.h"

namespace ferry::cli {

// NOLINTBEGIN(concurrency-mt-unsafe): variables are set only before the first thread starts
std::optional<std::string> get_environment_variable(const char* name) {
    const char* value = std::getenv(name);
    if (value == nullptr || trim_whitespace(value).empty()) return std::nullopt;
    return std::string(trim_whitespace(value));
}

void set_gpu_queue_count(const MachineOptions& machine, int transfers_per_gpu) {
    int alias_count = 1;
    for (const GpuSelector& gpu : machine.gpus)
        alias_count = std::max(alias_count, static_cast<int>(std::ranges::count(machine.gpus, gpu)));
    // The start barrier needs one more queue.
    const int queue_count = 1 + transfers_per_gpu * alias_count;
    // CUDA's default is 8, and 32 delay its start by 0.4 s.
    if (queue_count > 8) setenv("CUDA_DEVICE_MAX_CONNECTIONS", queue_count > 16 ? "32" : "16", 0);
    // HIP's default is 4. Beyond about 24, the firmware has to time-slice the queues.
    if (queue_count > 4) setenv("GPU_MAX_HW_QUEUES", std::to_string(std::min(queue_count, 16)).c_str(), 0);
}
// NOLINTEND(concurrency-mt-unsafe)

void read_environment(MachineOptions& machine, RunContext& context) {
    parse_variable_if_set("FERRY_SIM", [&](const std::string& name) {
        const std::vector<std::string> names = list_simulation_names();
        machine.simulation = names[find_name_index(name, names, "simulated machine")];
    });
    parse_variable_if_set("FERRY_GPUS",
                          [&](const std::string& list) { machine.gpus = parse_gpu_list(list); });
    parse_variable_if_set("FERRY_TIMEOUT", [&](const std::string& time) {
        machine.timeout = context.timeout = parse_duration(time);
    });
    parse_variable_if_set("FERRY_FAULT", [&](const std::string& name) {
        context.fault = fault_names.parse_value(name, "fault");
    });
}

}  // namespace ferry::cli
