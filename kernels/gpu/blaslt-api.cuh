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
#define LF_LT_COMPUTE CUBLAS_COMPUTE_32F
#define LF_LT_FILE "libcublasLt.so." LF_TEXT(CUBLAS_VER_MAJOR)
#elif __has_include(<hipblaslt/hipblaslt.h>)
#include <hipblaslt/hipblaslt.h>
#define LF_LT(name) hipblasLt##name
#define LF_LT_ENUM(name) HIPBLASLT_##name
#define LF_LT_TYPE(name) HIP_R_##name
#define LF_LT_COMPUTE HIPBLAS_COMPUTE_32F
#define LF_LT_FILE "libhipblaslt.so." LF_TEXT(HIPBLASLT_VERSION_MAJOR)
#endif
