#pragma once

#include <cstddef>

#include "core/machine.h"
#include "ferry/error.h"
#include "ferry/plan.h"

namespace ferry {

/// An error in one line. The caller that knows the file and the line adds them with `with_location`.
class ParseError : public Error {
public:
    ParseError(int column, const std::string& cause, std::string hint)
        : Error(ErrorCode::bad_input, cause, std::move(hint)), column_(column) {}

    /// Generated tests have `line` 0 and get no location.
    [[nodiscard]] Error with_location(const std::string& source_name, int line) const;

private:
    int column_;
};

/// These functions throw Error, or ParseError if the error has a column in the plan.
void check_word_multiple(Bytes size);
void check_plan_size(std::size_t transfer_count);
void check_test_size(std::size_t transfer_count, std::size_t capacity, int column);
void check_operand_counts(const Transfer& transfer);
/// Checks the rules that do not depend on the machine.
void validate_transfer(const Transfer& transfer, int workers_column);

/// Checks that every device exists, and resolves wildcards and nearest-node operands. Throws Error with the
/// location in the plan.
void bind_to_machine(Plan& plan, const Machine& machine);
void bind_to_machine(Test& test, const Machine& machine);

bool uses_gpus(const Transfer& transfer);
bool uses_gpus(const Plan& plan);
/// Returns the maximum number of transfers that one test assigns to one GPU. A wildcard counts as
/// `max_transfers_per_test`.
int get_max_transfers_per_gpu(const Plan& plan);

/// Calls `visit` with each source, then each destination.
template <typename AnyTransfer, typename Visit>
void for_each_memory(AnyTransfer& transfer, Visit visit) {
    for (auto& memory : transfer.sources) visit(memory);
    for (auto& memory : transfer.destinations) visit(memory);
}

}  // namespace ferry
