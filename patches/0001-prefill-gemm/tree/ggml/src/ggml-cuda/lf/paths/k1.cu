// K1: quantized weights in the GEMM, whose layouts gemm-weights.cuh and gemm-input.cuh show.
#include "../gemm.cuh"

namespace ggml_lf::gpu {

status k1(backend & gpu, const work & work) { return gemm(gpu, work); }

} // namespace ggml_lf::gpu
