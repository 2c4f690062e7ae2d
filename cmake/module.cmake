# A back end that the library loads when it is needed, so that ferry starts without that back end's libraries.
function(ferry_add_module name)
  add_library(${name} MODULE ${ARGN})
  # Hidden, since the library may hold the same names from another back end.
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_link_libraries(${name} PRIVATE ferry_options ferry_library)
  ferry_reuse_headers(${name} ferry_library)
  ferry_group_by_directory(${name})
  set_property(GLOBAL APPEND PROPERTY ferry_modules ${name})
endfunction()
