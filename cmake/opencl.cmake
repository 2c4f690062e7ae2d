# Builds the OpenCL back end as a module, if its headers and loader are found.

find_package(OpenCL QUIET)
find_path(FERRY_OPENCL_BINDINGS CL/opencl.hpp)
if(NOT (OpenCL_FOUND AND FERRY_OPENCL_BINDINGS))
  message(STATUS "ferry: no OpenCL back end; it needs the OpenCL C++ headers and loader")
  return()
endif()

# FPGAs' drivers stop at OpenCL 1.2.
add_library(ferry_opencl_api INTERFACE)
target_compile_definitions(ferry_opencl_api INTERFACE
  CL_HPP_TARGET_OPENCL_VERSION=120 CL_HPP_MINIMUM_OPENCL_VERSION=120 CL_TARGET_OPENCL_VERSION=120)
target_include_directories(ferry_opencl_api SYSTEM INTERFACE ${FERRY_OPENCL_BINDINGS})
target_link_libraries(ferry_opencl_api INTERFACE OpenCL::OpenCL)

file(GLOB opencl_sources CONFIGURE_DEPENDS src/backends/opencl/*.cpp)
ferry_add_module(ferry_opencl ${opencl_sources})
target_link_libraries(ferry_opencl PRIVATE ferry_opencl_api)
