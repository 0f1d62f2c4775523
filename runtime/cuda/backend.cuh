// What the hooks in ggml-cuda.cu call.
#pragma once

#include "../common.cuh"
#include "ggml-lf-gpu.h"

using ggml_lf_cuda_stock = bool (*)(ggml_backend_cuda_context &, ggml_tensor *);

// Tells libggml-lf about the visible GPUs, the first time that it is called.
void ggml_lf_cuda_attach();
// How many of the leading nodes a patch computed.
int  ggml_lf_cuda_compute(ggml_backend_cuda_context & gpu, ggml_tensor * const * nodes, int n_nodes, ggml_lf_cuda_stock stock);
void ggml_lf_cuda_release(ggml_backend_cuda_context & gpu);
