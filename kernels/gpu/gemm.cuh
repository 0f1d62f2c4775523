// Matmuls of one input as GEMMs: 0001's and 0003's common part.
#pragma once

#include "gemm-weights.cuh"

namespace ggml_lf::gpu {

// `direct` gives a type's own conversion. A type with none goes through the base's dequantizer.
status gemm(backend & gpu, const work & work, weight_kernels (*direct)(ggml_type));

} // namespace ggml_lf::gpu
