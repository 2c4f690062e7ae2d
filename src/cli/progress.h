#pragma once

#include "ferry/options/measurement.h"

namespace ferry::cli {

/// Whether standard error is a terminal that supports cursor movement.
bool can_redraw();

/// Returns a callback that draws a progress bar on such a terminal, from 0.2 s on. The bar is erased when the
/// last copy of the callback is destroyed.
ProgressCallback make_progress_bar();
/// Call this before printing while a progress bar may be visible.
void erase_progress_bar();

}  // namespace ferry::cli
