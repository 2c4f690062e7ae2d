#pragma once

#include <cstddef>
#include <map>
#include <tuple>
#include <vector>

#include "core/machine.h"
#include "ferry/plan.h"
#include "ferry/report.h"

namespace ferry {

/// Gives each transfer with zero workers an equal fraction of its GPU's SMs, or one worker for DMA.
void assign_default_workers(Test& test, const Machine& machine);

/// Collects the tests that request more workers, copy engines or hardware queues than a device has.
class OversubscriptionChecker {
public:
    /// The engine kind, the physical device index (so that aliases are summed) and the queue index.
    using Resource = std::tuple<EngineKind, int, int>;
    struct ResourceUsage {
        const DeviceInfo* device = nullptr;
        int requested = 0;
        int available = 0;
        std::size_t first_test_number = 0;
        std::size_t test_count = 0;  ///< of the tests that oversubscribe the resource
    };

    void add_test(const Test& test, std::size_t test_number, const Machine& machine);
    /// Returns one warning for each oversubscribed resource, regardless of the number of tests.
    [[nodiscard]] std::vector<Finding> get_findings() const;

private:
    std::map<Resource, ResourceUsage> oversubscriptions_;
};

}  // namespace ferry
