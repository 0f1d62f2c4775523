// One spelling for hipBLASLt and cuBLASLt. LF_LT is undefined where the library's headers are missing.
// The host shim has its own version of this file.
#pragma once

#include "../common.cuh"

#define LF_TEXT_OF(words) #words
#define LF_TEXT(macro) LF_TEXT_OF(macro)

#if !defined(GGML_USE_HIP)
#include <cublasLt.h>
#define LF_LT(name) cublasLt##name
#define LF_LT_ENUM(name) CUBLASLT_##name
#define LF_LT_TYPE(name) CUDA_R_##name
#define LF_LT_COMPUTE(name) CUBLAS_COMPUTE_##name
#if defined(_WIN32)
#define LF_LT_FILES "cublasLt64_" LF_TEXT(CUBLAS_VER_MAJOR) ".dll"
#else
#define LF_LT_FILES "libcublasLt.so." LF_TEXT(CUBLAS_VER_MAJOR)
#endif
#elif __has_include(<hipblaslt/hipblaslt.h>)
#include <hipblaslt/hipblaslt.h>
#define LF_LT(name) hipblasLt##name
#define LF_LT_ENUM(name) HIPBLASLT_##name
#define LF_LT_TYPE(name) HIP_R_##name
#define LF_LT_COMPUTE(name) HIPBLAS_COMPUTE_##name
#if defined(_WIN32)
// The name differs between releases of the HIP SDK.
#define LF_LT_FILES "libhipblaslt.dll", "hipblaslt.dll"
#else
#define LF_LT_FILES "libhipblaslt.so." LF_TEXT(HIPBLASLT_VERSION_MAJOR)
#endif
#endif
