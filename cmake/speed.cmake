# Compile time is dominated by library headers and their templates, so each directory is one translation unit,
# and targets share precompiled headers.

option(FERRY_UNITY "Compile each directory as one translation unit" ON)

function(ferry_get_unity_group source result)
  cmake_path(ABSOLUTE_PATH source)
  cmake_path(GET source PARENT_PATH directory)
  cmake_path(RELATIVE_PATH directory BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
  string(MAKE_C_IDENTIFIER ${directory} group)
  set(${result} ${group} PARENT_SCOPE)
endfunction()

function(ferry_group_by_directory target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${FERRY_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    ferry_get_unity_group(${source} group)
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${group})
  endforeach()
endfunction()

# Sets `result` to one generated file for each directory of the device sources that follow. UNITY_BUILD cannot
# do this, since hipcc runs as a custom command.
function(ferry_group_device_sources result)
  if(NOT FERRY_UNITY)
    set(${result} ${ARGN} PARENT_SCOPE)
    return()
  endif()
  foreach(source IN LISTS ARGN)
    ferry_get_unity_group(${source} group)
    list(APPEND groups ${group})
    string(APPEND includes_of_${group} "#include \"${source}\"\n")
  endforeach()
  list(REMOVE_DUPLICATES groups)
  foreach(group IN LISTS groups)
    set(unit ${PROJECT_BINARY_DIR}/generated/unity_${group}.cu)
    file(CONFIGURE OUTPUT ${unit} CONTENT "${includes_of_${group}}" @ONLY)
    list(APPEND units ${unit})
  endforeach()
  set(${result} ${units} PARENT_SCOPE)
endfunction()

# Precompiles the headers that follow `target`, and src/precompiled.h.
function(ferry_precompile_headers target)
  target_precompile_headers(${target} PRIVATE ${ARGN} "$<$<COMPILE_LANGUAGE:CXX>:${PROJECT_SOURCE_DIR}/src/precompiled.h>")
endfunction()

# Gives `target` the precompiled header of the library `owner`.
function(ferry_reuse_headers target owner)
  # Clang would also require equal visibility.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    target_precompile_headers(${target} REUSE_FROM ${owner})
    # GCC accepts the header only with -fPIC and all the macros that it was precompiled with.
    target_compile_options(${target} PRIVATE -fPIC $<TARGET_PROPERTY:${owner},COMPILE_OPTIONS>)
    target_compile_definitions(${target} PRIVATE $<TARGET_PROPERTY:${owner},COMPILE_DEFINITIONS>)
    set_target_properties(${target} PROPERTIES DEFINE_SYMBOL "")
  else()
    target_compile_options(${target} PRIVATE "SHELL:-include ${PROJECT_SOURCE_DIR}/src/precompiled.h")
  endif()
endfunction()
