# Compiles the code that no token waits on with -O1, which shortens the first build. cmake includes this after `project`,
# in stock and patched builds alike. Not -O0: the linker may give any caller such a file's copy of a template.

set(LLAMA_OVERLAY_LIGHT_SOURCES
    # The options, downloads and chat templates.
    "/common/(arg|console|debug|download|fit|hf-cache|imatrix-loader|preset|json-schema.*|jinja/.*|parsers/.*)\\.cpp$"
    "/common/chat-(auto-parser-.*|diff-analyzer|tts-norm)\\.cpp$"
    # HTTP, the router, and the reading of a request.
    "/httplib\\.cpp$"
    "/tools/server/server(-chat|-connect|-decision|-http|-mcp|-models.*|-realtime|-schema|-tools)?\\.cpp$"
    # Loading and saving a model.
    "/src/llama-(adapter|chat|model|model-loader|model-saver)\\.cpp$"
    "/tools/mtmd/(clip|mtmd|mtmd-graph|mtmd-helper.*|mtmd-model|mtmd-subcontext)\\.cpp$")

function(llama_overlay_lighten)
    list(JOIN LLAMA_OVERLAY_LIGHT_SOURCES "|" light)
    foreach (target cpp-httplib llama llama-common llama-server llama-server-impl mtmd server-context)
        if (TARGET ${target})
            get_target_property(folder ${target} SOURCE_DIR)
            get_target_property(sources ${target} SOURCES)
            foreach (source ${sources})
                get_filename_component(path "${source}" ABSOLUTE BASE_DIR "${folder}")
                if (LLAMA_OVERLAY_UNITY AND path MATCHES "/common/parsers/.*\\.cpp$")
                    # Each of these small files spends its time on the same headers.
                    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
                    set_property(SOURCE "${path}" TARGET_DIRECTORY ${target} PROPERTY UNITY_GROUP parsers)
                    set_property(SOURCE "${CMAKE_BINARY_DIR}/common/CMakeFiles/${target}.dir/Unity/unity_parsers_cxx.cxx"
                        TARGET_DIRECTORY ${target} PROPERTY COMPILE_OPTIONS "$<$<CONFIG:Release>:-O1>")
                elseif (path MATCHES "${light}")
                    set_property(SOURCE "${path}" TARGET_DIRECTORY ${target} APPEND PROPERTY COMPILE_OPTIONS
                        "$<$<CONFIG:Release>:-O1>")
                endif()
            endforeach()
        endif()
    endforeach()
endfunction()

if (CMAKE_VERSION VERSION_GREATER_EQUAL 3.19 AND CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
    cmake_language(DEFER CALL llama_overlay_lighten)
endif()
