// GEMMs on hipBLASLt or cuBLASLt. The library is opened at first use, so a machine without it still serves.
#pragma once

#include "stream.cuh"

namespace ggml_lf::gpu {

constexpr size_t BLASLT_WORKSPACE = 32 << 20;

// out[token][row] = weight_scale * input_scale * (weights[row] . input[token])
// For int8, `out` gets the plain sums as int32.
struct blaslt_call {
    ggml_lf_gpu_operands operands;
    int                  rows;
    int                  tokens;
    int                  columns;
    // Between tokens, in floats.
    int out_stride;

    const char * weights;
    const char * input;
    // Only fp8 has scales: gfx1201 has no f16 kernel that takes them.
    const float * weight_scale;
    const float * input_scale;
    float *       out;
    char *        workspace;
};

// Finds out whether the call can run, before anything is converted for it. It reads no array.
status blaslt_prepare(backend & gpu, const blaslt_call & call);
status blaslt_run(backend & gpu, const blaslt_call & call);

} // namespace ggml_lf::gpu
