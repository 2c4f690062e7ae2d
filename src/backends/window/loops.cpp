#include "backends/window/loops.h"

namespace ferry::window {

std::vector<AccessKernels> list_access_kernels() {
    std::vector<AccessKernels> all_kernels{Loops<1, false>::get_kernels(), Loops<2, false>::get_kernels(),
                                           Loops<4, false>::get_kernels(), Loops<8, false>::get_kernels(),
                                           Loops<16, false>::get_kernels()};
#ifdef __x86_64__
    // Each non-temporal load requires a later ISA extension than the store of its width.
    const auto add_streaming = [&](AccessKernels kernels, bool can_load) {
        if (!can_load) kernels.compute_checksum = nullptr;
        if (!can_load) kernels.copy_from = nullptr;
        all_kernels.push_back(kernels);
    };
    const bool has_avx = __builtin_cpu_supports("avx");
    const bool has_avx512 = __builtin_cpu_supports("avx512f");
    if (has_avx) all_kernels.push_back(get_avx_kernels(false));
    if (has_avx512) all_kernels.push_back(get_avx512_kernels(false));
    add_streaming(Loops<16, true>::get_kernels(), __builtin_cpu_supports("sse4.1"));
    if (has_avx) add_streaming(get_avx_kernels(true), __builtin_cpu_supports("avx2"));
    if (has_avx512) all_kernels.push_back(get_avx512_kernels(true));
#endif
    return all_kernels;
}

#ifdef __x86_64__
void (*const string_copy)(std::byte*, const std::byte*, std::size_t) =
    [](std::byte* destination, const std::byte* source, std::size_t size) {
        asm volatile("rep movsb" : "+D"(destination), "+S"(source), "+c"(size) : : "memory");
    };
#else
void (*const string_copy)(std::byte*, const std::byte*, std::size_t) = nullptr;
#endif

}  // namespace ferry::window
