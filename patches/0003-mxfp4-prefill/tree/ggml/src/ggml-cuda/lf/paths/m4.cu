// M4: MXFP4 weights in the GEMM, if all of them convert without rounding.
//
// A block is one exponent byte and 32 codes of 4 bits, from 1/2 to 6. It becomes 32 bytes of a row of gemm-weights.cuh.
#include "../gemm.cuh"

#include <map>
#include <string>
#include <tuple>

namespace ggml_lf::gpu {

namespace {

using source = quantized<mxfp4>;

// A chunk of the rows has no larger a peak than all of them, so it is exact if they are.
template <bool IS_FP8>
__global__ void __launch_bounds__(CONVERT_THREADS)
        find_rounding(weight_rows from, const uint32_t * peak, uint32_t * rounds) {
    const int   exponent = weight_exponent(*peak);
    const float up       = power_of_two(-exponent);
    // A weight beyond the scale's bounds would saturate, or vanish when it is scaled.
    bool is_exact = !IS_FP8 || (is_finite(*peak) && up * bits_as<float>(*peak) <= 448);
    each_slice<source>(from, [&](const float(&values)[SLICE], int, int) {
        LF_UNROLL
        for (const float value : values) {
            const float kept =
                    IS_FP8 ? from_fp8(to_fp8(up * value)) * power_of_two(exponent) : from_f16(to_f16(value, 0));
            is_exact = is_exact && is_finite(magnitude(value)) && magnitude(kept) == magnitude(value);
        }
    });
    if (!is_exact) {
        *rounds = 1;
    }
}

status check_rounding(backend & gpu, const ggml_tensor * weights, bool is_fp8) {
    if (is_capturing(gpu)) {
        return GGML_LF_GPU_CAPTURING;
    }
    scratch    memory;
    uint32_t * peak_and_rounds;
    memory.want(peak_and_rounds, 2);
    if (!memory.acquire(gpu)) {
        return GGML_LF_GPU_NO_MEMORY;
    }
    const weight_rows rows     = rows_of(weights, 0, weights->ne[1]);
    const dim3        blocks   = convert_blocks(gpu, rows);
    converted_weights measured = {};
    measured.peak              = peak_and_rounds;
    fill_bytes(gpu, peak_and_rounds, 0, 2 * sizeof(uint32_t));
    launch(measure_weights<source>, blocks, CONVERT_THREADS, gpu.stream(), rows, measured);
    launch(is_fp8 ? find_rounding<true> : find_rounding<false>, blocks, CONVERT_THREADS, gpu.stream(), rows,
            measured.peak, peak_and_rounds + 1);
    uint32_t rounds;
    copy_to_host(gpu, &rounds, peak_and_rounds + 1, sizeof(rounds));
    return rounds ? GGML_LF_GPU_NOT_EXACT : GGML_LF_GPU_DONE;
}

// The check waits for the GPU, so a model's weights get it once. A copy in a compute buffer gets it each time.
status remembered_rounding(backend & gpu, const ggml_tensor * weights, bool is_fp8) {
    if (ggml_backend_buffer_get_usage(weights->buffer) != GGML_BACKEND_BUFFER_USAGE_WEIGHTS) {
        return check_rounding(gpu, weights, is_fp8);
    }
    auto &     known = of_stream<std::map<std::tuple<const void *, std::string, bool>, status>>(gpu);
    const auto key   = std::make_tuple(static_cast<const void *>(weights->data), std::string(weights->name), is_fp8);
    if (const auto found = known.find(key); found != known.end()) {
        return found->second;
    }
    const status outcome = check_rounding(gpu, weights, is_fp8);
    if (outcome == GGML_LF_GPU_DONE || outcome == GGML_LF_GPU_NOT_EXACT) {
        known[key] = outcome;
    }
    return outcome;
}

} // namespace

status m4(backend & gpu, const work & work) {
    for (int i = 0; i < work.n_nodes; i++) {
        if (const status outcome =
                        remembered_rounding(gpu, work.nodes[i]->src[0], work.plan.operands == GGML_LF_GPU_OPERANDS_FP8);
                outcome != GGML_LF_GPU_DONE) {
            return outcome;
        }
    }
    return gemm(gpu, work);
}

} // namespace ggml_lf::gpu
