#include "backends/window/loops.h"

namespace ferry::window {

#ifdef __x86_64__
AccessKernels get_avx512_kernels(bool is_streaming) {
    return is_streaming ? Loops<64, true>::get_kernels() : Loops<64, false>::get_kernels();
}
#endif

}  // namespace ferry::window
