// K1: the weight types that convert straight from their blocks.
#include "../gemm.cuh"

namespace ggml_lf::gpu {

status k1(backend & gpu, const work & work) {
    return gemm(gpu, work, [](ggml_type type) {
        switch (type) {
            case GGML_TYPE_Q4_K:   return weight_kernels::of<quantized<q4_k>>();
            case GGML_TYPE_Q5_K:   return weight_kernels::of<quantized<q5_k>>();
            case GGML_TYPE_Q6_K:   return weight_kernels::of<quantized<q6_k>>();
            case GGML_TYPE_Q8_0:   return weight_kernels::of<quantized<q8_0>>();
            case GGML_TYPE_IQ4_XS: return weight_kernels::of<quantized<iq4_xs>>();
            default:               return weight_kernels{};
        }
    });
}

} // namespace ggml_lf::gpu
