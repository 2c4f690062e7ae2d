# What `cmake --install` and CPack install. Each part finds the others relative to its own location.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Sets the run path of `target` to its own directory and the relative directories that follow. One run path serves
# the build directory and the installed tree. CMake would otherwise pad it with empty entries, which make the loader
# search the working directory.
function(ferry_set_run_path target)
  list(TRANSFORM ARGN PREPEND "$ORIGIN/")
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN;${ARGN}" BUILD_WITH_INSTALL_RPATH ON)
  # A package names no directory of the machine that built it.
  if(NOT FERRY_PACKAGE_PREFIX)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endfunction()

file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
foreach(program ferry ferry-fleet)
  if(NOT TARGET ${program})
    continue()
  endif()
  ferry_set_run_path(${program} ${to_libraries}/ferry ${to_libraries})
  # `make run` does not build ferry-fleet.
  if(program STREQUAL ferry-fleet)
    install(TARGETS ${program} COMPONENT ${program} OPTIONAL)
  else()
    install(TARGETS ${program} COMPONENT ${program})
  endif()
  if(TARGET ferry_manual)
    install(FILES ${PROJECT_BINARY_DIR}/${program}.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT ${program})
    install(FILES ${PROJECT_BINARY_DIR}/ferry.bash RENAME ${program} COMPONENT ${program}
      DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  endif()
endforeach()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME ferry)
ferry_set_run_path(ferry_library ferry)
install(TARGETS ferry_library EXPORT ferry INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
foreach(module IN LISTS modules)
  ferry_set_run_path(${module} ..)
  install(TARGETS ${module} DESTINATION ${CMAKE_INSTALL_LIBDIR}/ferry)
endforeach()
install(DIRECTORY include/ferry TYPE INCLUDE)
install(EXPORT ferry NAMESPACE ferry:: FILE ferry-config.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/ferry)
write_basic_package_version_file(ferry-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/ferry-config-version.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/ferry)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs examples profiles TYPE DOC)

option(FERRY_SHADOW_PEERS "Install the drop-in links beside ferry, where they shadow the peers" OFF)
set(drop_in_directory ${CMAKE_INSTALL_LIBEXECDIR}/ferry)
if(FERRY_SHADOW_PEERS)
  set(drop_in_directory ${CMAKE_INSTALL_BINDIR})
endif()
cmake_path(ABSOLUTE_PATH drop_in_directory BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE full_drop_in_directory)
file(RELATIVE_PATH to_program ${full_drop_in_directory} ${CMAKE_INSTALL_FULL_BINDIR}/ferry)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated/links)
foreach(name IN LISTS drop_in_names)
  file(CREATE_LINK ${to_program} ${PROJECT_BINARY_DIR}/generated/links/${name} SYMBOLIC)
endforeach()
install(DIRECTORY ${PROJECT_BINARY_DIR}/generated/links/ DESTINATION ${drop_in_directory})
