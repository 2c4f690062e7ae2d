#include <algorithm>
#include <array>

#include "analysis/compare.h"
#include "report/tables/compare.h"
#include "report/tables/doctor.h"

namespace ferry {
namespace {

/// These keys differ between any two runs, or duplicate others.
constexpr std::array ignored_keys{
    machine_keys::time.name,          device_keys::description.name, device_keys::label.name,
    device_keys::index.name,          device_keys::label_index.name, setting_keys::arguments.name,
    setting_keys::clock_cost_ns.name, setting_keys::plan.name,       setting_keys::baseline.name,
    setting_keys::fleet_run_id.name,  setting_keys::fleet_rank.name};
constexpr std::array endpoint_keys{keys::link_best.name, keys::link_now.name, keys::driver.name,
                                   keys::iommu.name, keys::payload_bytes.name};

/// Calls `on_property` with the owner (a label, a PCI address, "setting" or ""), the key and the value.
void for_each_property(const Report& report, std::span<const Record> devices, const auto& on_property) {
    const auto visit_fields = [&](std::string_view owner, const Record& record) {
        for (const auto& [key, value] : record.fields()) {
            if (!std::ranges::contains(ignored_keys, key)) on_property(owner, key, value);
        }
    };
    visit_fields("", report.machine);
    visit_fields("setting", report.settings);
    for (const Record& device : devices) visit_fields(device.get(device_keys::label), device);
    for (const Table& table : report.tables) {
        if (table.id != tables::devices.id && table.id != tables::topology.id) continue;
        for (const Record& row : table.rows) {
            for (const auto& [key, value] : row.fields()) {
                if (std::ranges::contains(endpoint_keys, key))
                    on_property(row.get(keys::address), key, value);
            }
        }
    }
}

}  // namespace

void add_configuration_changes(const Report& baseline, std::span<const Record> baseline_devices,
                               const SavedReport& candidate, Table& setup) {
    const DisplayNames names = make_display_names(candidate.report.devices);
    std::map<std::string, Record> rows_by_item;
    const auto set_values = [&](const TextKey& column, const Report& report,
                                std::span<const Record> devices) {
        for_each_property(
            report, devices, [&](std::string_view owner, const std::string& key, const Value& value) {
                const std::string suffix = owner.empty() ? key : ' ' + key;
                Record& row = rows_by_item[std::string(owner) + suffix].set(column, to_string(value));
                row.set(keys::item_name, get_display_name(names, owner) + suffix);
            });
    };
    set_values(keys::old_setting, baseline, baseline_devices);
    set_values(keys::new_setting, candidate.report, candidate.report.devices);
    const bool is_same_release = baseline.machine.get(machine_keys::ferry_version) ==
                                 candidate.report.machine.get(machine_keys::ferry_version);
    for (const auto& [item, values] : rows_by_item) {
        // Releases differ in the properties that they record.
        if (!is_same_release && !(values.contains(keys::old_setting) && values.contains(keys::new_setting)))
            continue;
        if (values.get(keys::old_setting) == values.get(keys::new_setting)) continue;
        Record& row = setup.rows.emplace_back().set(keys::file, candidate.name).set(keys::item, item);
        for (const TextKey& key : {keys::old_setting, keys::new_setting, keys::item_name})
            row.set(key, values.get(key));
    }
}

}  // namespace ferry
