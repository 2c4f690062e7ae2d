#pragma once

#include "report/schema.h"

namespace ferry::keys {
inline constexpr CountKey transfer{"transfer", "No."};
inline constexpr CountKey transfers{"transfers", "Transfers"};
inline constexpr TextKey sources{"sources", "From"};
inline constexpr TextKey engine{"engine", "Engine"};
inline constexpr TextKey destinations{"destinations", "To"};
inline constexpr CountKey workers{"workers", "Workers"};
inline constexpr TextKey kernel{"kernel", "Kernel"};
inline constexpr TextKey shape{"shape", "Shape"};
inline constexpr CountKey passes{"passes", "Passes"};
inline constexpr CountKey processors_used{"processors_used", "Processors"};
inline constexpr CountKey bad_offset{"bad_offset", "First bad offset"};
inline constexpr CountKey expected_word{"expected_word", "Expected"};
inline constexpr CountKey actual_word{"found_word", "Actual"};
inline constexpr FlagKey kernel_ignored{"kernel_ignored", "Kernel ignored"};
inline constexpr RateKey sum_bytes_per_s{"sum_bytes_per_s", "Sum of rates"};
}  // namespace ferry::keys

namespace ferry::tables {

/// Returns the columns of a bandwidth result, with `leading` before them and `details` before the reason.
inline ColumnList make_result_columns(const ColumnList& leading, const ColumnList& details = {},
                                      const ColumnList& trailing = {}) {
    return join_columns(
        {leading,
         {keys::status, as_metric(keys::bytes_per_s), keys::relative_mad, keys::samples, keys::median_s,
          keys::min_s, keys::max_s, keys::verified, keys::noisy, keys::in_cache, keys::aliased},
         details,
         {keys::reason, as_counter(keys::moved_bytes), as_counter(keys::verified_bytes),
          keys::kernel_ignored},
         trailing,
         {keys::skip_cause}});
}

inline const TableSchema transfers{
    "transfers",
    make_result_columns(
        {keys::test, keys::transfer, as_identity(keys::sources), as_identity(keys::engine),
         as_identity(keys::destinations), as_identity(keys::workers), as_identity(keys::bytes)},
        {keys::kernel, keys::shape, keys::passes, keys::processors_used, keys::placement, keys::bad_offset,
         keys::expected_word, keys::actual_word, as_counter(keys::bad_words)})};
inline const TableSchema totals{
    "totals",
    make_result_columns({keys::test, as_identity(keys::transfers), keys::bytes}, {keys::sum_bytes_per_s})};
}  // namespace ferry::tables
