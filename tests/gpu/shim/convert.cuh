// Stands in for the base's GPU dequantizers, with its CPU ones.
#pragma once

#include "common.cuh"

inline std::function<void(const void *, float *, int64_t, cudaStream_t)> ggml_get_to_fp32_cuda(ggml_type type) {
    return [type](const void * from, float * to, int64_t count, cudaStream_t) {
        shim::value("dequantized") += count;
        ggml_get_type_traits(type)->to_float(from, to, count);
    };
}
