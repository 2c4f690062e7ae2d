#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "measure/runner.h"

namespace ferry {

/// Tests that are arranged in rows and columns, and their results.
class Matrix {
public:
    struct CellIndex {
        std::size_t row = 0;
        std::size_t column = 0;

        auto operator<=>(const CellIndex&) const = default;
    };
    /// Has the contract of `Runner::run_tests`.
    using RunFunction = std::function<void(std::span<const Test>, const Runner::ResultCallback&)>;

    Matrix(std::vector<std::string> rows, std::vector<std::string> columns)
        : row_labels_(std::move(rows)), column_labels_(std::move(columns)) {}

    std::size_t add_row(std::string label);
    /// Adds a test that fills one cell.
    void add_test(Test test, CellIndex cell_index);
    /// Adds a test with one cell for each of its transfers.
    void add_test_per_transfer(Test test, std::span<const CellIndex> cell_indices);

    /// Assigns `size` to the tests and binds them to `machine`. Throws Error.
    void prepare_tests(const Machine& machine, Bytes size);
    void run_tests(const RunFunction& run);

    [[nodiscard]] const std::vector<std::string>& get_row_labels() const { return row_labels_; }
    [[nodiscard]] const std::vector<std::string>& get_column_labels() const { return column_labels_; }
    [[nodiscard]] const std::vector<Test>& get_tests() const { return tests_; }
    /// An interrupted run has fewer results than tests.
    [[nodiscard]] const std::vector<TestResult>& get_results() const { return results_; }

    /// These return null or an empty span if the cell has no test, or its test did not run.
    [[nodiscard]] const TestResult* find_test_result(CellIndex cell_index) const;
    [[nodiscard]] std::span<const TransferResult> get_transfers(CellIndex cell_index) const;
    /// Also returns an empty span unless every transfer of the cell has the status `ok`.
    [[nodiscard]] std::span<const TransferResult> get_measured_transfers(CellIndex cell_index) const;

private:
    struct Cell {
        std::size_t test_index;
        std::size_t first_transfer_index;
        std::size_t transfer_count;
    };

    std::vector<std::string> row_labels_;
    std::vector<std::string> column_labels_;
    std::vector<Test> tests_;
    std::map<CellIndex, Cell> cells_;
    std::vector<TestResult> results_;
};

/// Returns "GPU 0", "GPU 1" and so on.
std::vector<std::string> list_device_labels(std::span<Device* const> devices);

}  // namespace ferry
