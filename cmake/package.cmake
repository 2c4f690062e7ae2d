# The tarball, the .deb and the .rpm. They bundle every library but glibc; see package_toolchain.cmake.

# The copies in the build directory let the tests run on the same files that are packaged.
foreach(name stdc++ gcc_s fmt simdjson hwy hwloc xml2 iconv z)
  file(GLOB library ${FERRY_PACKAGE_PREFIX}/lib/lib${name}.so.*)
  list(FILTER library INCLUDE REGEX "\\.so\\.[0-9]+$")
  cmake_path(GET library FILENAME soname)
  add_custom_command(OUTPUT ${soname} DEPENDS ${library} COMMAND ${CMAKE_STRIP} -o ${soname} ${library})
  list(APPEND bundled_libraries ${PROJECT_BINARY_DIR}/${soname})
endforeach()
add_custom_target(ferry_bundled_libraries DEPENDS ${bundled_libraries})
add_dependencies(ferry_internal ferry_bundled_libraries)
# The environment's <iconv.h> hides that of glibc.
target_link_libraries(ferry_internal PRIVATE ${FERRY_PACKAGE_PREFIX}/lib/libiconv.so)
install(PROGRAMS ${bundled_libraries} DESTINATION ${CMAKE_INSTALL_LIBDIR}/ferry)

# libstdc++'s headers read this variable of glibc 2.32 wherever they see the system's headers, as under nvcc and
# hipcc. Zero means that the process may have several threads, which is always correct.
file(CONFIGURE OUTPUT generated/single_threaded.cpp
  CONTENT "extern \"C\" { [[gnu::visibility(\"hidden\")]] char __libc_single_threaded = 0; }\n")
add_library(ferry_glibc_compatibility STATIC ${PROJECT_BINARY_DIR}/generated/single_threaded.cpp)
target_link_libraries(ferry_options INTERFACE ferry_glibc_compatibility)

# A process loads one libstdc++. A program from an older compiler must take the bundled one, which the library needs.
set(has_runtime "$<AND:$<CXX_COMPILER_ID:GNU>,$<VERSION_GREATER_EQUAL:$<CXX_COMPILER_VERSION>,${CMAKE_CXX_COMPILER_VERSION}>>")
target_link_libraries(ferry_library INTERFACE
  "$<INSTALL_INTERFACE:$<$<NOT:${has_runtime}>:$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/ferry/libstdc++.so.6>>")

set(license_directory ${CMAKE_INSTALL_DOCDIR}/licenses)
foreach(package fmt simdjson libhwy libhwloc libxml2-16 libiconv libzlib cli11 nlohmann_json)
  install(DIRECTORY ${FERRY_PACKAGE_PREFIX}/licenses/${package} DESTINATION ${license_directory})
endforeach()
install(FILES ${FERRY_PACKAGE_PREFIX}/share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION
  /usr/share/common-licenses/GPL-3 DESTINATION ${license_directory}/gcc)
install(FILES /usr/share/doc/libjs-chart.js/copyright DESTINATION ${license_directory}/chart.js OPTIONAL)

# ferry-fleet is a package of its own, so that ferry needs no MPI.
set(CPACK_GENERATOR TGZ DEB RPM)
set(CPACK_PACKAGE_CONTACT "The ferry project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Measures, verifies and explains data movement to accelerators")
set(CPACK_PACKAGE_DESCRIPTION "How fast each path is, whether the data is intact, and what holds it back.")
set(CPACK_PACKAGE_FILE_NAME ferry-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)

# The dependencies are stated: a scan would also require OpenCL and ROCm, which only the modules need.
set(minimum_glibc 2.28)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION utils)
set(CPACK_DEBIAN_FERRY_PACKAGE_NAME ferry)
set(CPACK_DEBIAN_FERRY_PACKAGE_DEPENDS "libc6 (>= ${minimum_glibc})")
set(CPACK_DEBIAN_FERRY_PACKAGE_SUGGESTS libopencl1)
set(CPACK_DEBIAN_FERRY_PACKAGE_RECOMMENDS libpci3)
set(CPACK_DEBIAN_FERRY-FLEET_PACKAGE_NAME ferry-fleet)

set(CPACK_RPM_COMPONENT_INSTALL ON)
set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_LICENSE Apache-2.0)
set(CPACK_RPM_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
# This also keeps the package from offering its private libraries to others.
set(CPACK_RPM_PACKAGE_AUTOREQPROV OFF)
set(CPACK_RPM_SPEC_MORE_DEFINE "%define _build_id_links none\n%define __os_install_post %{nil}")
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION /usr/libexec /usr/lib/cmake /usr/share/man /usr/share/man/man1
  /usr/share/bash-completion /usr/share/bash-completion/completions)
set(CPACK_RPM_FERRY_PACKAGE_NAME ferry)
set(CPACK_RPM_FERRY_PACKAGE_REQUIRES "libc.so.6(GLIBC_${minimum_glibc})(64bit)")
set(CPACK_RPM_FERRY-FLEET_PACKAGE_NAME ferry-fleet)

if(TARGET ferry-fleet)
  # Implementations of MPI differ in their ABI, so ferry-fleet needs the one that it was linked with.
  if(MPI_CXX_LIBRARIES MATCHES mpich)
    set(deb_mpi mpich)
    set(rpm_mpi mpich)
  else()
    set(deb_mpi openmpi-bin)
    set(rpm_mpi openmpi)
  endif()
  set(CPACK_DEBIAN_FERRY-FLEET_PACKAGE_DEPENDS "ferry (= ${PROJECT_VERSION}), ${deb_mpi}")
  set(CPACK_RPM_FERRY-FLEET_PACKAGE_REQUIRES "ferry = ${PROJECT_VERSION}, ${rpm_mpi}")
endif()
include(CPack)
