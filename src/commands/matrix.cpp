#include "commands/matrix.h"

#include <algorithm>
#include <utility>

#include "core/containers.h"
#include "plan/sizes.h"
#include "plan/validate.h"

namespace ferry {

std::size_t Matrix::add_row(std::string label) {
    row_labels_.push_back(std::move(label));
    return row_labels_.size() - 1;
}

void Matrix::add_test(Test test, CellIndex cell_index) {
    cells_[cell_index] = {tests_.size(), 0, test.transfers.size()};
    tests_.push_back(std::move(test));
}

void Matrix::add_test_per_transfer(Test test, std::span<const CellIndex> cell_indices) {
    for (std::size_t transfer_index = 0; const CellIndex cell_index : cell_indices)
        cells_[cell_index] = {tests_.size(), transfer_index++, 1};
    tests_.push_back(std::move(test));
    check_plan_size(cells_.size());
}

void Matrix::prepare_tests(const Machine& machine, Bytes size) {
    for (Test& test : tests_) {
        test = apply_default_size(std::move(test), size);
        bind_to_machine(test, machine);
    }
}

void Matrix::run_tests(const RunFunction& run) {
    run(tests_, [this](const TestResult& result) { results_.push_back(result); });
}

const TestResult* Matrix::find_test_result(CellIndex cell_index) const {
    const auto cell = cells_.find(cell_index);
    if (cell == cells_.end() || cell->second.test_index >= results_.size()) return nullptr;
    return &results_[cell->second.test_index];
}

std::span<const TransferResult> Matrix::get_transfers(CellIndex cell_index) const {
    const TestResult* test = find_test_result(cell_index);
    if (test == nullptr) return {};
    const Cell& cell = cells_.at(cell_index);
    return std::span(test->transfers).subspan(cell.first_transfer_index, cell.transfer_count);
}

std::span<const TransferResult> Matrix::get_measured_transfers(CellIndex cell_index) const {
    const auto transfers = get_transfers(cell_index);
    return std::ranges::all_of(transfers, &TransferResult::is_ok) ? transfers : transfers.first(0);
}

std::vector<std::string> list_device_labels(std::span<Device* const> devices) {
    return to_vector(devices, [](const Device* device) { return get_label(device->get_info()); });
}

}  // namespace ferry
