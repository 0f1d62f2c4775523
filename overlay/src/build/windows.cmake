# Fixes what Windows's compilers make of the base, in stock and patched builds alike.

if (MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # It does not align the stack for AVX, yet spills with aligned moves. The assembler makes those unaligned.
    add_compile_options(-Wa,-muse-unaligned-vector-move)
    # It trusts a template to spare the registers that this file's copy spares, though the linker may take another copy.
    add_compile_options(-fno-ipa-ra)
elseif (WIN32 AND CMAKE_C_COMPILER_ID STREQUAL Clang)
    # The HIP SDK's clang makes this warning an error, and the base's own release lets it pass.
    add_compile_options($<$<COMPILE_LANGUAGE:C>:-Wno-error=incompatible-pointer-types>)
endif()
