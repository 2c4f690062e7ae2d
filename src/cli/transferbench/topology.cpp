#include <fmt/ranges.h>

#include "cli/transferbench/layouts.h"
#include "core/record_keys.h"

namespace ferry::cli::transferbench {
namespace {

std::string repeat_text(std::string_view text, std::size_t count) {
    std::string result;
    while (count-- > 0) result += text;
    return result;
}

std::string join_numbers(const std::vector<int>& numbers, bool is_csv) {
    return fmt::format("{}", fmt::join(numbers, is_csv ? " " : ","));
}

std::string format_node_table(const Machine& machine, bool is_csv) {
    const std::size_t node_count = machine.get_nodes().size();
    std::string text = is_csv ? "NUMA" : "            |";
    for (std::size_t node = 0; node < node_count; ++node)
        text += is_csv ? fmt::format(",NUMA{:02}", node) : fmt::format("NUMA {:02}|", node);
    text += is_csv ? ",# CPUs,ClosestGPUs,ActualNode\n"
                   : " #Cpus | Closest GPU(s)\n------------+" + repeat_text("-------+", node_count + 1) +
                         "---------------\n";

    const auto format_cell = [is_csv](const auto& value) {
        return is_csv ? fmt::format("{},", value) : fmt::format(" {:>5} |", value);
    };
    for (const Device* node : machine.get_nodes()) {
        const DeviceInfo& info = node->get_info();
        text += fmt::format("NUMA {:02} ({:02}){}", info.index, info.physical_index, is_csv ? ',' : '|');
        for (const Device* peer : machine.get_nodes()) {
            const std::optional<int> distance = node->get_link(*peer).numa_distance;
            text += format_cell(distance ? std::to_string(*distance) : "?");
        }
        std::vector<int> nearest_gpus;
        for (const Device* gpu : machine.get_accelerators()) {
            if (gpu->get_info().nearest_node == info.index) nearest_gpus.push_back(gpu->get_info().index);
        }
        text += format_cell(info.processor_count) + (is_csv ? "" : " ") + join_numbers(nearest_gpus, is_csv);
        text += is_csv ? fmt::format(",{}\n", info.physical_index) : "\n";
    }
    return text + '\n';
}

std::string format_link(const Device& device, const Device& peer) {
    if (&device == &peer) return "-";
    const Link link = device.get_link(peer);
    const char* kind = link.hop_count == 0 ? "SAME" : "PCIE";
    if (link.kind == LinkKind::xgmi) kind = "XGMI";
    if (link.kind == LinkKind::nvlink) kind = "NVLK";
    return fmt::format("{}-{}", kind, link.hop_count);
}

std::string format_gpu_row(const Device& gpu, const Machine& machine, bool is_csv) {
    const DeviceInfo& info = gpu.get_info();
    std::string text =
        is_csv ? fmt::format("GPU {:02},", info.index) : fmt::format(" GPU {:02} |", info.index);
    for (const Device* peer : machine.get_accelerators()) {
        const std::string link = format_link(gpu, *peer);
        text += is_csv ? link + ',' : fmt::format(" {:<6} |", link == "-" ? "   -" : link);
    }
    const std::string engines = info.dma_engine_ids.empty()
                                    ? fmt::format("{} (the driver picks)", info.dma_engine_count)
                                    : join_numbers(info.dma_engine_ids, is_csv);
    const int nearest = info.nearest_node.value_or(-1);
    if (is_csv)
        return text + fmt::format("{},{},{},{}\n", info.pci_address, info.processor_count, nearest, engines);
    return text + fmt::format(" {:>11} | {:4} | {:<12} |{}\n", info.pci_address, info.processor_count,
                              nearest, engines);
}

std::string format_gpu_table(const Machine& machine, bool is_csv) {
    std::string architectures;
    std::string names;
    std::string rows;
    for (const Device* gpu : machine.get_accelerators()) {
        const DeviceInfo& info = gpu->get_info();
        architectures += fmt::format(" {:>6} |", info.details.get(device_keys::architecture));
        names += is_csv ? fmt::format(",GPU {:02}", info.index) : fmt::format(" GPU {:02} |", info.index);
        rows += format_gpu_row(*gpu, machine, is_csv);
    }
    if (is_csv) return "GPU" + names + ",PCIe Bus ID,#CUs,ClosestNUMA,DMA engines\n" + rows;
    return fmt::format(
        "        |{}\n        |{} PCIe Bus ID  | #CUs | Closest NUMA | DMA "
        "engines\n{}--------------+------+-------------+------------\n{}",
        architectures, names, repeat_text("--------+", machine.get_accelerators().size() + 1), rows);
}

}  // namespace

std::string format_topology(const Machine& machine, bool is_csv) {
    const int gpu_count = machine.get_accelerator_count();
    const int total_node_count = machine.get_nodes().back()->get_info().physical_index + 1;
    std::string text =
        is_csv ? fmt::format("NumCpus,{}\nNumGpus,{}\n", machine.get_node_count(), gpu_count)
               : fmt::format(
                     "\nDetected topology: {} configured CPU NUMA node(s) [{} total]   {} GPU device(s)\n",
                     machine.get_node_count(), total_node_count, gpu_count);
    text += format_node_table(machine, is_csv);
    if (gpu_count == 0) return text;
    // TransferBench's CUDA build prints only the GPU names.
    if (machine.properties.get(machine_keys::gpu_runtime) == "CUDA") {
        for (const Device* gpu : machine.get_accelerators())
            text += fmt::format(" GPU {:02} | {}\n", gpu->get_info().index, gpu->get_info().name);
        text += '\n';
    }
    return text + format_gpu_table(machine, is_csv);
}

}  // namespace ferry::cli::transferbench
