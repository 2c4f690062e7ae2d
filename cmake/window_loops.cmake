# Compiler flags for the loops that access mapped windows.

# A sanitizer would add accesses of its own to those that are counted.
file(GLOB loops src/backends/window/loops*.cpp)
set_source_files_properties(${loops} PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
set_property(SOURCE ${loops} APPEND PROPERTY COMPILE_OPTIONS -O2 -fno-sanitize=all -falign-loops=64)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_property(SOURCE src/backends/window/loops_avx.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx)
  set_property(SOURCE src/backends/window/loops_avx512.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx512f)
endif()
