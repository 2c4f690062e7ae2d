#include "platform/pci_address.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "core/strings.h"
#include "ferry/error.h"

namespace ferry {

PciAddress parse_pci_address(std::string_view text) {
    const auto make_error = [&] {
        return Error(ErrorCode::bad_input, quote(text) + " is not a PCI address",
                     "use the format of lspci -D, such as 0000:03:00.0");
    };
    std::string normalized(text);
    std::ranges::replace(normalized, '.', ':');
    std::vector<std::uint32_t> fields;
    for (const std::string_view field : split_string(normalized, ':')) {
        const std::int64_t value = to_integer(field, 16).value_or(-1);
        if (!std::in_range<std::uint32_t>(value)) throw make_error();
        fields.push_back(static_cast<std::uint32_t>(value));
    }
    if (fields.size() == 3) fields.insert(fields.begin(), 0);
    if (fields.size() != 4) throw make_error();
    return {fields[0], fields[1], fields[2], fields[3]};
}

PciAddress decode_pci_address(std::uint32_t domain, std::uint32_t routing_id) {
    return {domain, routing_id >> 8U & 0xFFU, routing_id >> 3U & 0x1FU, routing_id & 7U};
}

std::string to_string(const PciAddress& address) {
    return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", address.domain, address.bus, address.device,
                       address.function);
}

}  // namespace ferry
