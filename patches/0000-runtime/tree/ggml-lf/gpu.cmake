# Adds the patches' GPU sources to the backend that is built. The base's own sources keep their flags.

get_filename_component(GGML_LF_GPU_DIR "${CMAKE_CURRENT_LIST_DIR}/../ggml/src/ggml-cuda/lf" ABSOLUTE)
file(GLOB GGML_LF_GPU_SHARED CONFIGURE_DEPENDS "${GGML_LF_GPU_DIR}/*.cu")
file(GLOB GGML_LF_GPU_PATHS  CONFIGURE_DEPENDS "${GGML_LF_GPU_DIR}/paths/*.cu")

set(GGML_LF_PATH_LIST "")
foreach (source ${GGML_LF_GPU_PATHS})
    get_filename_component(name "${source}" NAME_WE)
    string(APPEND GGML_LF_PATH_LIST "GGML_LF_PATH(${name})\n")
endforeach()
file(GENERATE OUTPUT "${CMAKE_CURRENT_BINARY_DIR}/ggml-lf/ggml-lf-paths.h" CONTENT "${GGML_LF_PATH_LIST}")

foreach (backend ggml-cuda ggml-hip)
    if (TARGET ${backend})
        get_source_file_property(language "${GGML_LF_GPU_DIR}/../ggml-cuda.cu" TARGET_DIRECTORY ${backend} LANGUAGE)
        set_source_files_properties(${GGML_LF_GPU_SHARED} ${GGML_LF_GPU_PATHS} TARGET_DIRECTORY ${backend} PROPERTIES
            LANGUAGE ${language} INCLUDE_DIRECTORIES "${CMAKE_CURRENT_BINARY_DIR}/ggml-lf")
        # nvcc gives an unnamed namespace a name, and gcc then asks for declarations. MSVC would stop at this option.
        if (NOT MSVC)
            set_source_files_properties(${GGML_LF_GPU_SHARED} ${GGML_LF_GPU_PATHS} TARGET_DIRECTORY ${backend} PROPERTIES
                COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wno-missing-declarations>")
        endif()
        target_sources(${backend} PRIVATE ${GGML_LF_GPU_SHARED} ${GGML_LF_GPU_PATHS})
        target_link_libraries(${backend} PRIVATE ${CMAKE_DL_LIBS})
    endif()
endforeach()
