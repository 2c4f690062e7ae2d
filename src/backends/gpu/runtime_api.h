#pragma once

// The GPU back end is written once, against the runtime calls that CUDA and HIP name identically apart from a
// prefix: GPU(Malloc) is cudaMalloc or hipMalloc. All other differences are in vendor.h.

#ifdef FERRY_HIP
#include <hip/hip_runtime_api.h>
// ROCm 5 defines this macro as empty, which breaks an attribute in the standard library.
#undef __noinline__
#define GPU(name) hip##name
#define FERRY_GPU_RUNTIME_NAME "HIP"
#else
#include <cuda_runtime_api.h>
#define GPU(name) cuda##name
#define FERRY_GPU_RUNTIME_NAME "CUDA"
#endif

#include <memory>
#include <string_view>
#include <type_traits>

namespace ferry::gpu {

using Result = GPU(Error_t);
using StreamHandle = GPU(Stream_t);
using EventHandle = GPU(Event_t);
using Stream = std::shared_ptr<std::remove_pointer_t<StreamHandle>>;
using Event = std::shared_ptr<std::remove_pointer_t<EventHandle>>;

/// Throws Error unless `result` is success. `action` completes "cannot ...".
void check_result(Result result, std::string_view action);
inline void check_launch() { check_result(GPU(GetLastError)(), "launch a kernel"); }

inline void enqueue_memcpy(void* destination, const void* source, std::size_t bytes, StreamHandle stream,
                           GPU(MemcpyKind) kind = GPU(MemcpyDefault)) {
    check_result(GPU(MemcpyAsync)(destination, source, bytes, kind, stream), "enqueue a copy");
}

}  // namespace ferry::gpu
