#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "commands/matrix.h"

namespace ferry::cli::nvbandwidth {

/// The endpoints of a case's transfers.
enum class CaseScope : std::uint8_t {
    host,        ///< a GPU and host memory
    all_hosts,   ///< a GPU and host memory, while all other GPUs run the same transfer
    pair,        ///< the row's GPU and the column's
    all_to_one,  ///< every peer, by its own engine, and the column's GPU
    one_to_all,  ///< the column's GPU, by its own engine, and every peer
    local,
};

struct TestCase {
    std::string name;
    CaseScope scope;
    bool is_read;  ///< data moves towards the engine's GPU
    bool is_bidirectional;
    std::string arrow;  ///< in the title
    std::string description;
    EngineKind engine = EngineKind::dma;
    bool is_latency = false;

    [[nodiscard]] bool needs_peers() const {
        return scope == CaseScope::pair || scope == CaseScope::all_to_one || scope == CaseScope::one_to_all;
    }
    /// `matrix_name` is empty unless the case has several matrices.
    [[nodiscard]] std::string format_title(const std::string& matrix_name) const;
};

/// Returns the cases in the order of nvbandwidth's indices.
const std::vector<TestCase>& get_test_cases();

/// Returns the tests of `test_case`, or none if it is waived. With `uses_affinity`, host memory is on each
/// GPU's nearest NUMA node.
Matrix make_case_matrix(const TestCase& test_case, const Machine& machine, Bytes size, bool uses_affinity);

/// One printed matrix, in GB/s or ns.
struct ResultMatrix {
    std::string key;
    std::string title;
    std::vector<std::vector<std::optional<double>>> rows{};
    std::vector<double> values{};  ///< of the cells that were measured
};

enum class CaseOutcome : std::uint8_t { passed, waived, failed, unknown };

/// The result of one case selector on the command line.
struct CaseResult {
    std::string name;
    CaseOutcome outcome = CaseOutcome::passed;
    std::vector<std::string> reasons{};  ///< empty if `outcome` is `passed`
    bool is_latency = false;
    std::vector<std::string> sample_lines{};  ///< printed with --verbose
    std::vector<ResultMatrix> matrices{};
};

/// Requires that `matrix` has run. Each cell is the median of its samples, or their mean if `uses_mean`.
CaseResult make_case_result(const TestCase& test_case, const Matrix& matrix, bool uses_mean);

}  // namespace ferry::cli::nvbandwidth
