# The toolchain of `make test-gcc13`: the GCC 13 of the conda environment FERRY_GCC13_PREFIX, with Debian's libraries.

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES FERRY_GCC13_PREFIX)
set(CMAKE_CXX_COMPILER ${FERRY_GCC13_PREFIX}/bin/${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu-g++)

# This compiler does not know Debian's multiarch directories.
set(multiarch ${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu)
set(CMAKE_CXX_FLAGS_INIT "--sysroot=/ -idirafter /usr/include/${multiarch} -B/usr/lib/${multiarch}")
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath-link,/usr/lib/${multiarch})
# The system's librt. find_library would take that of the compiler's own sysroot, which needs its glibc.
set(CUDAToolkit_rt_LIBRARY rt)
