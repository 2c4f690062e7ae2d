cmake_minimum_required(VERSION 4.4)
project(copy_rate LANGUAGES CXX)

if(FERRY_GIT)
  include(FetchContent)
  FetchContent_Declare(ferry GIT_REPOSITORY ${FERRY_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(ferry)
else()
  find_package(ferry 0.1 REQUIRED)
endif()

add_executable(copy_rate copy_rate.cpp)
target_link_libraries(copy_rate PRIVATE ferry::ferry)
