#pragma once

#include "report/tables/transfers.h"

namespace ferry::keys {
inline constexpr TextKey matrix{"matrix", "Matrix"};
inline constexpr TextKey row{"row", "Row"};
inline constexpr TextKey column{"column", "Column"};
inline constexpr RateKey row_bytes_per_s{"row_bytes_per_s", "Row total"};
}  // namespace ferry::keys

namespace ferry::tables {
inline const TableSchema cells{
    "cells",
    make_result_columns({as_identity(keys::matrix), as_identity(keys::row), as_identity(keys::column),
                         keys::test, as_identity(keys::engine), as_identity(keys::bytes)},
                        {keys::row_bytes_per_s})};
inline const TableSchema best{
    "best", make_result_columns({keys::column.with_title("Path"), keys::bytes, keys::workers}),
    TableRole::summary};
inline const TableSchema engines{
    "engines",
    {keys::test, keys::engine, keys::bytes, keys::bytes_per_s, keys::min_bytes_per_s, keys::max_bytes_per_s,
     keys::sum_bytes_per_s, keys::aliased}};
}  // namespace ferry::tables
