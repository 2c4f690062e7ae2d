#pragma once

#include "report/schema.h"

namespace ferry::keys {
inline constexpr TextKey file{"file", "File"};
inline constexpr TextKey item{"key", "Item"};        ///< identifies what was compared
inline constexpr TextKey item_name{"name", "Item"};  ///< `item` for display
inline constexpr NumberKey old_value{"old", "Old"};
inline constexpr NumberKey new_value{"new", "New"};
inline constexpr TextKey old_setting{"old", "Old"};
inline constexpr TextKey new_setting{"new", "New"};
inline constexpr TextKey old_text{"old_text", "Old"};
inline constexpr TextKey new_text{"new_text", "New"};
inline constexpr TextKey change{"change", "Change"};
inline constexpr NumberKey noise{"noise", "Noise", Unit::share};
inline constexpr FlagKey suspect{"suspect", "Suspect"};
inline constexpr FlagKey listed{"listed", "Listed"};  ///< absent if the row's device is missing
}  // namespace ferry::keys

namespace ferry::tables {
inline const TableSchema changes{"changes",
                                 {as_identity(keys::file), as_identity(keys::item), keys::old_value,
                                  keys::new_value, as_metric(keys::ratio), keys::change, keys::noise,
                                  keys::old_text, keys::new_text, keys::suspect, keys::item_name}};
inline const TableSchema unmatched{
    "unmatched", {keys::file, keys::item, keys::change, keys::cause, keys::item_name, keys::listed}};
inline const TableSchema setup{
    "setup", {keys::file, keys::item, keys::old_setting, keys::new_setting, keys::item_name}};
}  // namespace ferry::tables
