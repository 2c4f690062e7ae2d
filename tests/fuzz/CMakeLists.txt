add_executable(ferry_fuzz libfuzzer.cpp targets.cpp ../support/temporary_directory.cpp ../support/fake_sysfs.cpp)
target_include_directories(ferry_fuzz PRIVATE ..)
target_link_libraries(ferry_fuzz PRIVATE ferry_internal)
target_link_options(ferry_fuzz PRIVATE -fsanitize=fuzzer)
