#pragma once

// Marks functions that are compiled for both the host and the device.
#if defined(__CUDACC__) || defined(__HIP__)
#define FERRY_PORTABLE __attribute__((host)) __attribute__((device)) inline
#else
#define FERRY_PORTABLE __attribute__((always_inline)) inline
#endif
