# Builds the patched llama.cpp beside this file, and the two programs that the report needs besides llama-bench.
cmake_minimum_required(VERSION 3.21)
project(gpu-report C CXX)

set(CMAKE_CXX_STANDARD 17)
set(GGML_LF_PREBUILT "${CMAKE_SOURCE_DIR}/libggml-lf.so" CACHE FILEPATH "")
set(GGML_CUDA_FA_QUANTS "q8_0-q8_0;f16-f16" CACHE STRING "")
foreach (option LLAMA_BUILD_COMMON GGML_CUDA_GRAPHS)
    set(${option} ON CACHE BOOL "")
endforeach()
foreach (option LLAMA_BUILD_APP LLAMA_OPENSSL GGML_CUDA_NCCL)
    set(${option} OFF CACHE BOOL "")
endforeach()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/bin")

add_subdirectory(llama.cpp)
add_subdirectory(llama.cpp/tools/llama-bench)

add_executable(random-layers random-layers.cpp)
add_executable(test-backend-ops llama.cpp/tests/test-backend-ops.cpp)
target_compile_options(test-backend-ops PRIVATE -O1)
find_package(Threads REQUIRED)
target_link_libraries(random-layers PRIVATE ggml-base)
target_link_libraries(test-backend-ops PRIVATE ggml Threads::Threads)
