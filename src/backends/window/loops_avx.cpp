#include "backends/window/loops.h"

namespace ferry::window {

#ifdef __x86_64__
AccessKernels get_avx_kernels(bool is_streaming) {
    return is_streaming ? Loops<32, true>::get_kernels() : Loops<32, false>::get_kernels();
}
#endif

}  // namespace ferry::window
