# ferry, its drop-in links, ferry-fleet if MPI is found, and the manual pages that are made from their options.

find_package(CLI11 REQUIRED)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
list(FILTER cli_sources EXCLUDE REGEX "/src/cli/(main\\.cpp$|fleet/|manual/)")
add_library(ferry_cli STATIC ${cli_sources})
target_link_libraries(ferry_cli PUBLIC ferry_internal CLI11::CLI11)
# What is timed is in ferry_internal. Optimizing the option parser would only double its compile time.
target_compile_options(ferry_cli PRIVATE $<$<CONFIG:Release>:-Og>)
ferry_precompile_headers(ferry_cli <CLI/App.hpp> <CLI/Config.hpp> <CLI/Formatter.hpp>)
ferry_group_by_directory(ferry_cli)

add_executable(ferry src/cli/main.cpp)
target_link_libraries(ferry PRIVATE ferry_cli)
ferry_reuse_headers(ferry ferry_cli)
get_property(modules GLOBAL PROPERTY ferry_modules)
if(modules)
  add_dependencies(ferry ${modules})
endif()

# Under these names it takes the peers' command lines. They have a directory of their own, so as to shadow nothing.
set(drop_in_names TransferBench TransferBenchCuda nvbandwidth)
add_custom_command(TARGET ferry POST_BUILD COMMAND ${CMAKE_COMMAND} -E make_directory drop-in)
foreach(name IN LISTS drop_in_names)
  add_custom_command(TARGET ferry POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink ../ferry drop-in/${name})
endforeach()

if(FERRY_FLEET)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
endif()
if(FERRY_FLEET AND MPI_CXX_FOUND)
  file(GLOB fleet_sources CONFIGURE_DEPENDS src/cli/fleet/*.cpp src/commands/mpi/*.cpp)
  add_executable(ferry-fleet ${fleet_sources})
  target_link_libraries(ferry-fleet PRIVATE ferry_cli MPI::MPI_CXX)
  # It times the transfers between hosts itself, so it is optimized, and cannot reuse the headers of ferry_cli.
  ferry_precompile_headers(ferry-fleet)
  ferry_group_by_directory(ferry-fleet)
  add_dependencies(ferry-fleet ferry)
else()
  message(STATUS "ferry: no ferry-fleet; it needs MPI")
endif()

if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  add_executable(ferry_manual_writer src/cli/manual/main.cpp)
  target_link_libraries(ferry_manual_writer PRIVATE ferry_cli)
  ferry_reuse_headers(ferry_manual_writer ferry_cli)
  add_custom_command(OUTPUT ferry.1 ferry-fleet.1 ferry.bash COMMAND ferry_manual_writer DEPENDS ferry_manual_writer)
  add_custom_target(ferry_manual ALL DEPENDS ferry.1 ferry-fleet.1 ferry.bash)
endif()

# All that `cmake --install` requires, and that with ferry-fleet. The target `all` would build the tests too.
add_custom_target(ferry_required)
add_dependencies(ferry_required ferry ferry_library)
if(TARGET ferry_manual)
  add_dependencies(ferry_required ferry_manual)
endif()
add_custom_target(ferry_installable)
add_dependencies(ferry_installable ferry_required)
if(TARGET ferry-fleet)
  add_dependencies(ferry_installable ferry-fleet)
endif()
