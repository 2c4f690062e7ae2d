#include "commands/presets/sweep.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/strings.h"
#include "plan/format.h"
#include "plan/validate.h"

namespace ferry::presets {
namespace {

template <typename Kind, typename Parser>
std::vector<Kind> parse_kinds(std::string_view letters, const char* valid_letters, Parser parse) {
    std::vector<Kind> kinds;
    for (const char letter : letters) {
        const std::optional<Kind> kind = parse(letter);
        if (kind && !std::ranges::contains(kinds, *kind)) kinds.push_back(*kind);
    }
    if (!kinds.empty() && kinds.size() == letters.size()) return kinds;
    throw Error(ErrorCode::bad_input, quote(letters) + " is not a set of kinds",
                fmt::format("expected distinct letters of {}, without separators", valid_letters));
}

/// Returns each possible list of sources or destinations, which has one memory or none.
std::vector<std::vector<Memory>> list_operands(const MemoryKinds& kinds, const Machine& machine) {
    std::vector<std::vector<Memory>> operands;
    for (const std::optional<MemoryKind>& kind : kinds) {
        if (!kind) {
            operands.emplace_back();
            continue;
        }
        const MemoryKind memory_kind = *kind;
        for (const Device* device : machine.resolve_devices(device_kind(memory_kind)))
            operands.push_back({{memory_kind, device->get_info().index}});
    }
    return operands;
}

bool is_within_hop_limits(const Transfer& transfer, const SweepOptions& options, const Machine& machine) {
    if (options.min_hop_count == 0 && !options.max_hop_count) return true;
    int hop_count = 0;
    bool is_on_fabric = transfer.engine.kind != EngineKind::cpu;
    for_each_memory(transfer, [&](const Memory& memory) {
        const Link link = machine.resolve_device(transfer.engine).get_link(machine.resolve_device(memory));
        const bool is_fabric = link.kind == LinkKind::nvlink || link.kind == LinkKind::xgmi;
        is_on_fabric &= is_fabric || link.hop_count == 0;
        hop_count += is_fabric ? link.hop_count : 0;
    });
    const bool is_fabric_only = options.min_hop_count > 0 || options.max_hop_count > 0;
    return (is_on_fabric || !is_fabric_only) && hop_count >= options.min_hop_count &&
           hop_count <= options.max_hop_count.value_or(hop_count);
}

bool can_run(const Transfer& transfer, const Machine& machine) {
    const std::size_t operand_count = transfer.sources.size() + transfer.destinations.size();
    return operand_count >= (transfer.engine.kind == EngineKind::dma ? 2UZ : 1UZ) &&
           machine.check_support(transfer).has_value();
}

}  // namespace

MemoryKinds parse_memory_kinds(std::string_view letters) {
    using Kind = std::optional<MemoryKind>;
    return parse_kinds<Kind>(letters, "CBUHPGFMN", [](char letter) -> std::optional<Kind> {
        if (letter == 'N' || letter == 'n' || parse_memory_kind(letter))
            return std::make_optional(parse_memory_kind(letter));
        return std::nullopt;
    });
}

std::vector<EngineKind> parse_engine_kinds(std::string_view letters) {
    return parse_kinds<EngineKind>(letters, "CGD", parse_engine_kind);
}

SweepGenerator::SweepGenerator(const Machine& machine, const TransferOptions& transfer_options,
                               const SweepOptions& options, SweepOrder order)
    : machine_(&machine),
      order_(order),
      has_random_sizes_(options.has_random_sizes),
      min_transfer_count_(static_cast<std::size_t>(options.min_transfer_count)),
      random_engine_(options.seed) {
    const auto sources = list_operands(options.sources, machine);
    const auto destinations = list_operands(options.destinations, machine);
    const auto add_engine_transfers = [&](EngineId engine, int worker_count) {
        for (const auto& from : sources) {
            for (const auto& to : destinations) {
                const Transfer transfer{from, engine, to, worker_count};
                if (can_run(transfer, machine) && is_within_hop_limits(transfer, options, machine))
                    transfers_.push_back(transfer);
            }
        }
    };
    for (const EngineKind kind : options.engines) {
        const int worker_count = kind == EngineKind::cpu ? transfer_options.cpu_worker_count
                                                         : transfer_options.gpu_worker_count.value_or(4);
        for (const Device* device : machine.resolve_devices(device_kind(kind)))
            add_engine_transfers({kind, device->get_info().index}, worker_count);
    }
    max_transfer_count_ = std::min(static_cast<std::size_t>(options.max_transfer_count), transfers_.size());
}

bool SweepGenerator::advance_subset() {
    for (std::size_t i = selected_indices_.size(); i-- > 0;) {
        if (selected_indices_[i] + selected_indices_.size() - i == transfers_.size()) continue;
        std::iota(selected_indices_.begin() + static_cast<std::ptrdiff_t>(i), selected_indices_.end(),
                  selected_indices_[i] + 1);
        return true;
    }
    if (selected_indices_.size() == max_transfer_count_) return false;
    selected_indices_.resize(std::max(min_transfer_count_, selected_indices_.size() + 1));
    std::ranges::iota(selected_indices_, std::size_t{0});
    return true;
}

// std::sample and the standard distributions give different results in different standard libraries.
void SweepGenerator::select_random_subset() {
    const std::size_t transfer_count =
        min_transfer_count_ + random_engine_() % (max_transfer_count_ - min_transfer_count_ + 1);
    selected_indices_.clear();
    for (std::size_t i = 0; selected_indices_.size() < transfer_count; ++i) {
        if (random_engine_() % (transfers_.size() - i) < transfer_count - selected_indices_.size())
            selected_indices_.push_back(i);
    }
}

std::optional<Test> SweepGenerator::generate_test(Bytes size) {
    if (min_transfer_count_ > max_transfer_count_) return std::nullopt;
    if (order_ == SweepOrder::random) {
        select_random_subset();
    } else if (!advance_subset()) {
        return std::nullopt;
    }
    Test test;
    for (const std::size_t index : selected_indices_) {
        test.transfers.emplace_back(transfers_[index]).bytes =
            has_random_sizes_ ? word_size * (1 + random_engine_() % words_in(size)) : size;
    }
    bind_to_machine(test, *machine_);
    return test;
}

}  // namespace ferry::presets
