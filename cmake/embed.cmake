# Embeds the shipped card profiles and the HTML report's style and scripts. GCC 13 has no #embed.

# Sets `result` to a raw string literal with the contents of the files that follow.
function(ferry_make_string_literal result)
  set(contents "")
  foreach(path IN LISTS ARGN)
    file(READ ${path} text)
    string(APPEND contents "${text}")
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(${result} "R\"embedded(${contents})embedded\"" PARENT_SCOPE)
endfunction()
target_include_directories(ferry_internal PRIVATE ${PROJECT_BINARY_DIR}/generated)

file(GLOB profiles CONFIGURE_DEPENDS profiles/*.json)
set(entries "")
foreach(profile IN LISTS profiles)
  cmake_path(GET profile STEM name)
  ferry_make_string_literal(literal ${profile})
  string(APPEND entries "{\"${name}\", ${literal}},\n")
endforeach()
file(CONFIGURE OUTPUT generated/shipped_profiles.inc CONTENT "@entries@" @ONLY)

# Chart.js 4 calls its bundle chart.umd.js; its chart.js is an ES module, which a plain script element cannot load.
find_file(FERRY_CHARTJS NAMES chart.umd.min.js chart.umd.js chart.min.js Chart.min.js
  PATHS /usr/share/javascript/chart.js /usr/share/nodejs/chart.js/dist
  DOC "dist/chart.min.js of Chart.js 3, or dist/chart.umd.js of a later one")
if(FERRY_CHARTJS)
  ferry_make_string_literal(chart_library ${FERRY_CHARTJS})
endif()
if(NOT FERRY_CHARTJS OR chart_library MATCHES "Chart.js v[12]\\.")
  message(WARNING "HTML reports will have no charts. Set FERRY_CHARTJS (now ${FERRY_CHARTJS}) to the bundle of Chart.js 3 or later.")
  set(chart_library "\"\"")
endif()

set(page ${PROJECT_SOURCE_DIR}/src/report/page)
ferry_make_string_literal(page_style ${page}/page.css)
ferry_make_string_literal(page_script ${page}/utilities.js ${page}/tables.js ${page}/diagram.js ${page}/charts.js ${page}/page.js)
file(CONFIGURE OUTPUT generated/page.inc @ONLY CONTENT [[
const char* const chart_library = @chart_library@;
const char* const page_style = @page_style@;
const char* const page_script = @page_script@;
]])
set_property(SOURCE src/report/html.cpp APPEND PROPERTY COMPILE_OPTIONS -Wno-overlength-strings)
