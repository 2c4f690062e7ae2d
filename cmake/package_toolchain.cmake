# The toolchain of `make package`: GCC 16 with a glibc 2.28 sysroot, in the conda environment FERRY_PACKAGE_PREFIX.

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES FERRY_PACKAGE_PREFIX)
set(CMAKE_CXX_COMPILER ${FERRY_PACKAGE_PREFIX}/bin/${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu-g++)
list(PREPEND CMAKE_PREFIX_PATH ${FERRY_PACKAGE_PREFIX})
set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "")
# The sysroot's, where find_library would take the system's.
set(CUDAToolkit_rt_LIBRARY rt)

# OpenCL, ROCm and MPI belong to the machine that runs ferry. They are not bundled, so their headers and libraries
# are the system's, and may need a later glibc than the sysroot's.
set(CMAKE_CXX_FLAGS_INIT "-idirafter /usr/include")
set(CMAKE_LIBRARY_ARCHITECTURE ${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu)
list(APPEND CMAKE_LIBRARY_PATH /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,--allow-shlib-undefined,--as-needed)

# conda's own specs would add the environment to every run path.
string(APPEND CMAKE_CXX_FLAGS_INIT " -specs=builtin.specs")

# A symbol that glibc 2.28 lacks must fail the link, not the first call.
set(CMAKE_SHARED_LINKER_FLAGS_INIT -Wl,--no-undefined)
set(CMAKE_MODULE_LINKER_FLAGS_INIT ${CMAKE_SHARED_LINKER_FLAGS_INIT})
