#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "analysis/fleet/host_lists.h"
#include "ferry/session.h"
#include "report/tables/fleet.h"

namespace ferry::test {

/// Returns a result of `check` with one GPU for each of `rates`, which are its memory bandwidths in GB/s.
inline Report make_host_result(const std::string& host, const std::vector<double>& rates, int first_gpu = 0,
                               const char* gpu_model = "large GPU") {
    Report report{.command = "check", .tables = {{.id = "paths"}}};
    report.machine.set("host", host).set("time", "2027-01-01T00:00:00Z").set("bios_version", "2");
    const auto add_row = [&](const char* path_id, const std::string& device, double rate) {
        report.tables[0].rows.push_back(Record()
                                            .set("path_id", path_id)
                                            .set("device", device)
                                            .set("path", "memory read")
                                            .set("status", "ok")
                                            .set("bytes_per_s", rate * 1e9));
    };
    for (int index = first_gpu; const double rate : rates) {
        report.devices.push_back(Record()
                                     .set("kind", "gpu")
                                     .set("label", fmt::format("GPU {}", index))
                                     .set("name", gpu_model)
                                     .set("physical_index", index)
                                     .set("pci_address", fmt::format("0000:{}0:00.0", index)));
        add_row("device-read", fmt::format("GPU {}", index++), rate);
    }
    report.devices.push_back(Record().set("kind", "node").set("label", "node 0").set("name", "CPU"));
    add_row("host-read", "node 0", 200);
    return report;
}

/// Appends `count` hosts, named n0, n1 and so on by their index in `results`.
inline void append_hosts(std::vector<Report>& results, int count, const std::vector<double>& rates) {
    for (int i = 0; i < count; ++i)
        results.push_back(make_host_result(fmt::format("n{}", results.size()), rates));
}

inline std::vector<Report> make_hosts(int count, const std::vector<double>& rates = {50, 50}) {
    std::vector<Report> results;
    append_hosts(results, count, rates);
    return results;
}

inline std::string list_bad_hosts(const Report& report) {
    return fleet::format_host_list(report, fleet::HostList::bad);
}
inline std::string list_good_hosts(const Report& report) {
    return fleet::format_host_list(report, fleet::HostList::good);
}

/// Returns the evidence of the findings with `id` and `severity`, one per line.
inline std::string get_evidence(const Report& report, std::string_view id, Severity severity) {
    std::string text;
    for (const Finding& finding : report.findings) {
        if (finding.id == id && finding.severity == severity) text += finding.evidence + '\n';
    }
    return text;
}

}  // namespace ferry::test
