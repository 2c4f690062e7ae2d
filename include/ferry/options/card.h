#pragma once

#include <string>

#include "ferry/units.h"

namespace ferry {

/// What ferry may overwrite on a card. The default permits nothing.
struct WritePermission {
    Bytes offset{};              ///< in the card's addresses; a multiple of 4096
    Bytes size{};                ///< zero if no range is permitted
    bool allows_stream = false;  ///< for a card that has no addressable memory

    bool operator==(const WritePermission&) const = default;
};

/// How to drive the raw PCIe card that the device selector names. See docs/cards.md.
struct CardOptions {
    std::string profile{};  ///< the name of a built-in profile, or the path of a file
    WritePermission write{};

    bool operator==(const CardOptions&) const = default;
};

}  // namespace ferry
