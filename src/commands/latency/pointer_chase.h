#pragma once

#include "measure/runner.h"

namespace ferry {

/// Times a dependent load by `node` from the memory of each NUMA node, and by `gpu` from host, local, peer
/// and managed memory. Either may be null.
Table measure_pointer_chases(Runner& runner, const Device* node, const Device* gpu);

}  // namespace ferry
