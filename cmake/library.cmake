# libferry.so, which exports only what include/ferry declares with FERRY_API.

# A shared library needs a source of its own.
file(CONFIGURE OUTPUT generated/library.cpp CONTENT "")
add_library(ferry_library SHARED ${PROJECT_BINARY_DIR}/generated/library.cpp)
add_library(ferry::ferry ALIAS ferry_library)
set_target_properties(ferry_library PROPERTIES OUTPUT_NAME ferry EXPORT_NAME ferry
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(ferry_library INTERFACE cxx_std_23)
target_include_directories(ferry_library INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(ferry_library PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,ferry_internal>)

# Hidden visibility does not cover the static CUDA runtime or instantiations of the standard library's templates,
# which must not replace those of a program that loads ferry.
function(ferry_limit_exports target)
  target_link_options(${target} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)
endfunction()
ferry_limit_exports(ferry_library)
