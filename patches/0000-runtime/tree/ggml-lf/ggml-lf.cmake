# Builds libggml-lf with cargo, or takes a prebuilt one, and links it into everything that links ggml.

set(GGML_LF_PREBUILT "" CACHE FILEPATH "ggml-lf: a libggml-lf.so built from this tree, to use in place of cargo")

if (CMAKE_LIBRARY_OUTPUT_DIRECTORY)
    set(GGML_LF_LIBRARY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libggml-lf.so")
else()
    set(GGML_LF_LIBRARY "${CMAKE_CURRENT_BINARY_DIR}/libggml-lf.so")
endif()

if (GGML_LF_PREBUILT)
    add_custom_command(
        OUTPUT  "${GGML_LF_LIBRARY}"
        COMMAND "${CMAKE_COMMAND}" -E copy "${GGML_LF_PREBUILT}" "${GGML_LF_LIBRARY}"
        DEPENDS "${GGML_LF_PREBUILT}"
        VERBATIM)
else()
    find_program(GGML_LF_CARGO cargo HINTS "$ENV{HOME}/.cargo/bin")
    if (NOT GGML_LF_CARGO)
        message(FATAL_ERROR "ggml-lf: cargo is missing; install Rust, or set GGML_LF_PREBUILT")
    endif()
    set(GGML_LF_DIR "${CMAKE_CURRENT_LIST_DIR}")
    file(GLOB_RECURSE GGML_LF_SOURCES CONFIGURE_DEPENDS RELATIVE "${GGML_LF_DIR}"
        "${GGML_LF_DIR}/*.rs" "${GGML_LF_DIR}/*.toml" "${GGML_LF_DIR}/*.txt"
        "${GGML_LF_DIR}/series" "${GGML_LF_DIR}/Cargo.lock.in")
    list(TRANSFORM GGML_LF_SOURCES PREPEND "${GGML_LF_DIR}/")
    # Cargo.lock.in pins the versions; cargo drops from its copy the packages that only the tool uses.
    add_custom_command(
        OUTPUT  "${GGML_LF_LIBRARY}"
        COMMAND "${CMAKE_COMMAND}" -E copy Cargo.lock.in Cargo.lock
        COMMAND "${GGML_LF_CARGO}" rustc --release --package ggml-lf --crate-type cdylib
                --target-dir "${CMAKE_BINARY_DIR}/cargo" -- -C link-arg=-Wl,-soname,libggml-lf.so
        COMMAND "${CMAKE_COMMAND}" -E remove "${GGML_LF_LIBRARY}"
        COMMAND "${CMAKE_COMMAND}" -E copy "${CMAKE_BINARY_DIR}/cargo/release/libggml_lf.so" "${GGML_LF_LIBRARY}"
        DEPENDS ${GGML_LF_SOURCES}
        WORKING_DIRECTORY "${GGML_LF_DIR}"
        COMMENT "Building libggml-lf"
        VERBATIM)
endif()

add_custom_target(ggml-lf-library DEPENDS "${GGML_LF_LIBRARY}")
add_library(ggml-lf SHARED IMPORTED GLOBAL)
set_target_properties(ggml-lf PROPERTIES IMPORTED_LOCATION "${GGML_LF_LIBRARY}" IMPORTED_SONAME libggml-lf.so)
add_dependencies(ggml-lf ggml-lf-library)
target_link_libraries(ggml-base PUBLIC $<BUILD_INTERFACE:ggml-lf>)

# Where the backends are loaded at run time, ggml itself passes over those that the CPU cannot run.
if (TARGET ggml-cpu AND NOT GGML_BACKEND_DL AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    target_sources(ggml-cpu PRIVATE "${CMAKE_CURRENT_LIST_DIR}/cpu-check.c")
endif()

include(GNUInstallDirs)
install(FILES "${GGML_LF_LIBRARY}" DESTINATION "${CMAKE_INSTALL_LIBDIR}")

if (TARGET ggml-cuda OR TARGET ggml-hip)
    include("${CMAKE_CURRENT_LIST_DIR}/gpu.cmake")
endif()
