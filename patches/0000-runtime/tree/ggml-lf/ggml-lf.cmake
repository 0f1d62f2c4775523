# Builds libggml-lf with cargo, or takes a prebuilt one, and links it into everything that links ggml.

set(GGML_LF_PREBUILT "" CACHE FILEPATH "ggml-lf: the library, built from this tree, to use in place of cargo")

include(GNUInstallDirs)
if (WIN32)
    # An import library records cargo's name for the DLL, so the DLL keeps it.
    set(GGML_LF_NAME ggml_lf.dll)
    set(GGML_LF_CARGO_NAME ggml_lf.dll)
    set(GGML_LF_FOLDER "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
    set(GGML_LF_INSTALL_FOLDER "${CMAKE_INSTALL_BINDIR}")
else()
    set(GGML_LF_NAME libggml-lf.so)
    set(GGML_LF_CARGO_NAME libggml_lf.so)
    set(GGML_LF_FOLDER "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
    set(GGML_LF_INSTALL_FOLDER "${CMAKE_INSTALL_LIBDIR}")
    set(GGML_LF_RUSTC_FLAGS -C link-arg=-Wl,-soname,libggml-lf.so)
endif()
if (NOT GGML_LF_FOLDER)
    set(GGML_LF_FOLDER "${CMAKE_CURRENT_BINARY_DIR}")
endif()
set(GGML_LF_LIBRARY "${GGML_LF_FOLDER}/${GGML_LF_NAME}")

if (MINGW)
    set(GGML_LF_RUST_TARGET x86_64-pc-windows-gnu)
elseif (CMAKE_CROSSCOMPILING AND NOT WIN32)
    set(GGML_LF_RUST_TARGET ${CMAKE_SYSTEM_PROCESSOR}-unknown-linux-gnu)
    list(APPEND GGML_LF_RUSTC_FLAGS -C "linker=${CMAKE_C_COMPILER}")
endif()
if (GGML_LF_RUST_TARGET)
    set(GGML_LF_CARGO_FLAGS --target ${GGML_LF_RUST_TARGET})
endif()
set(GGML_LF_SOURCE "${CMAKE_BINARY_DIR}/cargo/${GGML_LF_RUST_TARGET}/release/${GGML_LF_CARGO_NAME}")
if (GGML_LF_PREBUILT)
    set(GGML_LF_SOURCE "${GGML_LF_PREBUILT}")
endif()
set(GGML_LF_COPY
    COMMAND "${CMAKE_COMMAND}" -E remove "${GGML_LF_LIBRARY}"
    COMMAND "${CMAKE_COMMAND}" -E copy "${GGML_LF_SOURCE}" "${GGML_LF_LIBRARY}")

# What the linker reads. mingw's takes the DLL itself.
set(GGML_LF_IMPORTS "${GGML_LF_LIBRARY}")
if (WIN32 AND NOT MINGW)
    set(GGML_LF_IMPORTS "${CMAKE_CURRENT_BINARY_DIR}/ggml_lf.dll.lib")
    list(APPEND GGML_LF_COPY
        COMMAND "${CMAKE_COMMAND}" -E copy "${GGML_LF_SOURCE}.lib" "${GGML_LF_IMPORTS}" BYPRODUCTS "${GGML_LF_IMPORTS}")
endif()

if (GGML_LF_PREBUILT)
    add_custom_command(
        OUTPUT  "${GGML_LF_LIBRARY}"
        ${GGML_LF_COPY}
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
        COMMAND "${GGML_LF_CARGO}" rustc --release --package ggml-lf --crate-type cdylib ${GGML_LF_CARGO_FLAGS}
                --target-dir "${CMAKE_BINARY_DIR}/cargo" -- ${GGML_LF_RUSTC_FLAGS}
        ${GGML_LF_COPY}
        DEPENDS ${GGML_LF_SOURCES}
        WORKING_DIRECTORY "${GGML_LF_DIR}"
        COMMENT "Building libggml-lf"
        VERBATIM)
endif()

add_custom_target(ggml-lf-library DEPENDS "${GGML_LF_LIBRARY}")
add_library(ggml-lf SHARED IMPORTED GLOBAL)
set_target_properties(ggml-lf PROPERTIES IMPORTED_LOCATION "${GGML_LF_LIBRARY}" IMPORTED_SONAME ${GGML_LF_NAME})
if (WIN32)
    set_target_properties(ggml-lf PROPERTIES IMPORTED_IMPLIB "${GGML_LF_IMPORTS}")
endif()
add_dependencies(ggml-lf ggml-lf-library)
target_link_libraries(ggml-base PUBLIC $<BUILD_INTERFACE:ggml-lf>)

# Where the backends are loaded at run time, ggml itself passes over those that the CPU cannot run.
if (TARGET ggml-cpu AND NOT GGML_BACKEND_DL AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    target_sources(ggml-cpu PRIVATE "${CMAKE_CURRENT_LIST_DIR}/cpu-check.c")
endif()

install(FILES "${GGML_LF_LIBRARY}" DESTINATION "${GGML_LF_INSTALL_FOLDER}")

if (TARGET ggml-cuda OR TARGET ggml-hip)
    include("${CMAKE_CURRENT_LIST_DIR}/gpu.cmake")
endif()
