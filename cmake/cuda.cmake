# Adds the CUDA back end to ferry_internal, if a toolkit is found.

if(FERRY_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_PATH ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(FERRY_CUDA AND CMAKE_CUDA_COMPILER)
  find_package(CUDAToolkit 12)
endif()

# Each nvcc rejects compilers that are newer than itself. It needs one only for the kernels' launch code.
function(ferry_check_host_compiler is_accepted compiler)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} -ccbin ${compiler} -x cu -E /dev/null
    RESULT_VARIABLE exit_status OUTPUT_QUIET ERROR_QUIET)
  if(exit_status)
    set(${is_accepted} FALSE PARENT_SCOPE)
  endif()
endfunction()

if(FERRY_CUDA AND CUDAToolkit_FOUND)
  find_program(CMAKE_CUDA_HOST_COMPILER NAMES $ENV{CUDAHOSTCXX} ${CMAKE_CXX_COMPILER} g++-15 g++-14 g++-13 g++-12 g++
    VALIDATOR ferry_check_host_compiler)
  if(NOT CMAKE_CUDA_HOST_COMPILER)
    message(FATAL_ERROR "The nvcc of CUDA ${CUDAToolkit_VERSION} accepts no g++ on the PATH. Install an older one "
      "beside GCC 16, such as g++-13, or leave NVIDIA's GPUs out with -DFERRY_CUDA=OFF.")
  endif()
  # Code for each major architecture, and PTX for later ones. nvcc knows the list; CMake's own may be older.
  set(FERRY_CUDA_ARCH all-major CACHE STRING "nvcc's -arch, such as sm_90 or native")
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
  enable_language(CUDA)
  # These would put the libstdc++ of nvcc's host compiler ahead of that of the C++ compiler.
  set(CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES "")
  set(CMAKE_CUDA_IMPLICIT_LINK_LIBRARIES "")
  add_library(ferry_cuda_kernels OBJECT ${gpu_device_units})
  target_include_directories(ferry_cuda_kernels PRIVATE include src)
  # The newest standard that nvcc 13.0 and ROCm 5.2 know.
  set_target_properties(ferry_cuda_kernels PROPERTIES CUDA_STANDARD 20)
  target_compile_options(ferry_cuda_kernels PRIVATE -arch=${FERRY_CUDA_ARCH} --threads=0
    $<$<BOOL:${FERRY_WERROR}>:--Werror=all-warnings>)
  target_sources(ferry_internal PRIVATE ${gpu_host_sources} src/backends/gpu/cuda/vendor.cpp
    $<TARGET_OBJECTS:ferry_cuda_kernels>)
  target_compile_definitions(ferry_options INTERFACE FERRY_WITH_CUDA)
  # Linked statically, so that the program starts where there is no driver.
  target_link_libraries(ferry_internal PRIVATE CUDA::cudart_static)
  message(STATUS "ferry: building the CUDA back end with CUDA ${CUDAToolkit_VERSION}")
else()
  message(STATUS "ferry: no CUDA back end; it needs nvcc, 12 or later")
endif()
