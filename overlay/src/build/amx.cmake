# Fixes what gcc makes of the base's AMX code, in stock and patched builds alike.

function(llama_overlay_fix_amx)
    # gcc 12 takes _tile_loadconfig to read 8 of its 64 bytes, and never writes the rest. The first AMX instruction
    # is then illegal.
    set(header "${CMAKE_BINARY_DIR}/whole-tile-config.h")
    file(CONFIGURE OUTPUT "${header}" CONTENT [[
#include <immintrin.h>
#define _tile_loadconfig(config) __asm__ volatile("ldtilecfg (%0)" :: "r"(config) : "memory")
]])
    foreach (target ggml-cpu ggml-cpu-sapphirerapids)
        if (NOT TARGET ${target} OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
            continue()
        elseif (MINGW)
            # There gcc passes a tile's stride as a 32-bit long, which does not assemble. So AMX is left out.
            target_compile_options(${target} PRIVATE -U__AMX_INT8__)
        elseif (CMAKE_CXX_COMPILER_ID STREQUAL GNU)
            set_property(SOURCE "${CMAKE_SOURCE_DIR}/ggml/src/ggml-cpu/amx/mmq.cpp" TARGET_DIRECTORY ${target}
                PROPERTY COMPILE_OPTIONS -include "${header}")
        endif()
    endforeach()
endfunction()

if (CMAKE_VERSION VERSION_GREATER_EQUAL 3.19 AND CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
    cmake_language(DEFER CALL llama_overlay_fix_amx)
endif()
