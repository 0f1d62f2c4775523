// Matmuls of one input as GEMMs: 0001's and 0003's common part.
#pragma once

#include "gemm-weights.cuh"

namespace ggml_lf::gpu {

status gemm(backend & gpu, const work & work);

} // namespace ggml_lf::gpu
