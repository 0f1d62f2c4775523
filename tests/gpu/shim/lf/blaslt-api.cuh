// Stands in for the runtime's file of this name: the part of hipBLASLt and cuBLASLt that gemm_library.cpp plays.
#pragma once

#include "../common.cuh"

#define LF_TEXT_OF(words) #words
#define LF_TEXT(macro) LF_TEXT_OF(macro)
#define LF_LT(name) shimLt##name
#define LF_LT_ENUM(name) SHIM_##name
#define LF_LT_TYPE(name) SHIM_R_##name
#define LF_LT_COMPUTE(name) SHIM_COMPUTE_##name
#define LF_LT_FILES shim::gemm_library()

namespace shim {
const char * gemm_library();
}

enum shimLtStatus { CUBLAS_STATUS_SUCCESS, SHIM_NOT_SUPPORTED };
enum shimLtType { SHIM_R_32F, SHIM_R_16F, SHIM_R_8F_E4M3, SHIM_R_32I, SHIM_R_8I };
enum shimLtCompute { SHIM_COMPUTE_32F, SHIM_COMPUTE_32I };
enum shimLtOperation { CUBLAS_OP_N, CUBLAS_OP_T };
enum shimLtAttribute { SHIM_MATMUL_DESC_TRANSA, SHIM_MATMUL_DESC_A_SCALE_POINTER, SHIM_MATMUL_DESC_B_SCALE_POINTER };
enum shimLtWish {
    SHIM_MATMUL_PREF_MAX_WORKSPACE_BYTES,
    SHIM_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
    SHIM_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES
};

using shimLtHandle_t           = struct shimLtHandle *;
using shimLtMatmulDesc_t       = struct shimLtProduct *;
using shimLtMatrixLayout_t     = struct shimLtLayout *;
using shimLtMatmulPreference_t = struct shimLtWishes *;

struct shimLtMatmulAlgo_t {
    int    place;
    size_t workspace;
};
struct shimLtMatmulHeuristicResult_t {
    shimLtMatmulAlgo_t algo;
    shimLtStatus       state;
};

SHIM_EXPORT shimLtStatus shimLtCreate(shimLtHandle_t *);
SHIM_EXPORT shimLtStatus shimLtDestroy(shimLtHandle_t);
#if defined(GGML_USE_HIP)
SHIM_EXPORT shimLtStatus shimLtGetVersion(shimLtHandle_t, int *);
#else
SHIM_EXPORT size_t shimLtGetVersion();
#endif
SHIM_EXPORT shimLtStatus shimLtMatmulDescCreate(shimLtMatmulDesc_t *, shimLtCompute, shimLtType);
SHIM_EXPORT shimLtStatus shimLtMatmulDescDestroy(shimLtMatmulDesc_t);
SHIM_EXPORT shimLtStatus shimLtMatmulDescSetAttribute(shimLtMatmulDesc_t, shimLtAttribute, const void *, size_t);
SHIM_EXPORT shimLtStatus shimLtMatrixLayoutCreate(
        shimLtMatrixLayout_t *, shimLtType, uint64_t rows, uint64_t columns, int64_t stride);
SHIM_EXPORT shimLtStatus shimLtMatrixLayoutDestroy(shimLtMatrixLayout_t);
SHIM_EXPORT shimLtStatus shimLtMatmulPreferenceCreate(shimLtMatmulPreference_t *);
SHIM_EXPORT shimLtStatus shimLtMatmulPreferenceDestroy(shimLtMatmulPreference_t);
SHIM_EXPORT shimLtStatus shimLtMatmulPreferenceSetAttribute(shimLtMatmulPreference_t, shimLtWish, const void *, size_t);
SHIM_EXPORT shimLtStatus shimLtMatmulAlgoGetHeuristic(shimLtHandle_t, shimLtMatmulDesc_t, shimLtMatrixLayout_t a,
        shimLtMatrixLayout_t b, shimLtMatrixLayout_t c, shimLtMatrixLayout_t d, shimLtMatmulPreference_t, int most,
        shimLtMatmulHeuristicResult_t *, int * count);
SHIM_EXPORT shimLtStatus shimLtMatmul(shimLtHandle_t, shimLtMatmulDesc_t, const void * alpha, const void * a,
        shimLtMatrixLayout_t, const void * b, shimLtMatrixLayout_t, const void * beta, const void * c,
        shimLtMatrixLayout_t, void * d, shimLtMatrixLayout_t, const shimLtMatmulAlgo_t *, void * workspace,
        size_t workspace_bytes, cudaStream_t);
