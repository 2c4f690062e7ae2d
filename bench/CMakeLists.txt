add_executable(ferry_baseline EXCLUDE_FROM_ALL baseline.cpp)
target_link_libraries(ferry_baseline PRIVATE ferry_internal $<TARGET_NAME_IF_EXISTS:CUDA::cudart_static>)
