// out[token][row] = weights[row] . input[token], in three steps: convert the input once (gemm-input.cuh), then for each
// chunk of each matmul's rows, convert it (gemm-weights.cuh) and call the library (blaslt.cuh). gemm-int8.cuh
// has both conversions for int8.
#include "gemm.cuh"

#include "../convert.cuh"
#include "blaslt.cuh"
#include "gemm-int8.cuh"

#include <algorithm>

namespace ggml_lf::gpu {

namespace {

// The base's dequantizer writes this many floats at a time, which stay in the cache until they are converted.
constexpr int DEQUANTIZED_FLOATS = 4 << 20;

struct weight_kernels {
    using kernel   = void (*)(weight_rows, converted_weights);
    kernel measure = nullptr, to_fp8 = nullptr, to_f16 = nullptr, to_int8 = nullptr;

    template <typename Source>
    static weight_kernels of() {
        return { measure_weights<Source>, weights_to_fp8<Source>, weights_to_f16<Source>, rows_to_int8<Source> };
    }
};

__global__ void __launch_bounds__(CONVERT_THREADS)
        count_differences(const char * a, const char * b, size_t bytes, uint32_t * count) {
    uint32_t own = 0;
    for (size_t i = blockIdx.x * CONVERT_THREADS + threadIdx.x; i < bytes; i += gridDim.x * CONVERT_THREADS) {
        own += a[i] != b[i];
    }
    if (own > 0) {
        atomicAdd(count, own);
    }
}

// A type with no reader of ours has none, and goes through the base's dequantizer.
weight_kernels direct(ggml_type type) {
#define LF_ROW(id, reader, narrow)                                                                                     \
    if (type == id) {                                                                                                  \
        return weight_kernels::of<quantized<reader>>();                                                                \
    }
    LF_WEIGHT_TYPES(LF_ROW)
#undef LF_ROW
    return {};
}

// Rows `first` to `first + count` of one matmul.
struct chunk {
    const ggml_tensor * node;
    int                 first;
    int                 count;
    weight_kernels      direct;
};

class group {
public:
    group(backend & gpu, const work & work) : gpu(gpu), plan(work.plan) {
        const ggml_tensor * tokens = work.nodes[0]->src[1];
        input.from                 = static_cast<const float *>(tokens->data);
        input.channels             = tokens->ne[0];
        input.tokens               = ggml_nrows(tokens);
        input.samples              = std::min(input.tokens, MAX_SAMPLES);
        input.keep = weights.keep = plan.keep;
        input.row_bytes = weights.row_bytes = size_t(columns()) * (plan.operands == GGML_LF_GPU_OPERANDS_F16 ? 2 : 1);
        for (int i = 0; i < work.n_nodes; i++) {
            const ggml_tensor * node = work.nodes[i];
            for (int first = 0; first < node->ne[0]; first += plan.chunk_rows) {
                chunks.push_back({ node, first, int(std::min<int64_t>(plan.chunk_rows, node->ne[0] - first)),
                        direct(node->src[0]->type) });
            }
        }
    }

    status run() {
        const bool has_conversions = std::all_of(chunks.begin(), chunks.end(), [&](const chunk & chunk) {
            return !dequantizes(chunk) || ggml_get_to_fp32_cuda(chunk.node->src[0]->type);
        });
        if (!has_conversions) {
            return GGML_LF_GPU_FAILED;
        }
        if (!acquire_memory()) {
            return GGML_LF_GPU_NO_MEMORY;
        }
        for (const chunk & chunk : chunks) {
            if (const status outcome = blaslt_prepare(gpu, call_of(chunk)); outcome != GGML_LF_GPU_DONE) {
                return outcome;
            }
        }
        is_int8() ? convert_tokens_to_int8() : convert_tokens();
        for (const chunk & chunk : chunks) {
            convert(chunk, plan.is_direct && chunk.direct.measure, weights);
            if (compares(chunk) && !is_capturing(gpu)) {
                compare_conversions(chunk);
            }
            if (const status outcome = blaslt_run(gpu, call_of(chunk)); outcome != GGML_LF_GPU_DONE) {
                return outcome;
            }
            scale_results(chunk);
        }
        return GGML_LF_GPU_DONE;
    }

private:
    backend &                     gpu;
    const ggml_lf_gpu_gemm_plan & plan;
    std::vector<chunk>            chunks;

    scratch           memory;
    converted_input   input   = {};
    channel_balance   balance = {};
    float *           token_scales;
    converted_weights weights = {};
    char *            workspace;
    float *           floats;
    char *            other_conversion;
    uint32_t *        differences;

    bool is_fp8() const { return plan.operands == GGML_LF_GPU_OPERANDS_FP8; }
    bool is_int8() const { return plan.operands == GGML_LF_GPU_OPERANDS_INT8; }

    int columns() const { return input.channels + 2 * plan.keep; }
    int dequantized_rows() const { return std::max(DEQUANTIZED_FLOATS / input.channels / 8, 1) * 8; }

    bool compares(const chunk & chunk) const { return plan.compares_conversions && chunk.direct.measure; }
    bool dequantizes(const chunk & chunk) const { return !plan.is_direct || !chunk.direct.measure || compares(chunk); }

    bool acquire_memory() {
        size_t rows = 0, compared_rows = 0, float_rows = 0;
        for (const chunk & chunk : chunks) {
            rows          = std::max<size_t>(rows, chunk.count);
            compared_rows = std::max<size_t>(compared_rows, compares(chunk) ? chunk.count : 0);
            float_rows =
                    std::max<size_t>(float_rows, dequantizes(chunk) ? std::min(chunk.count, dequantized_rows()) : 0);
        }
        memory.want(input.sample_peaks, input.samples);
        memory.want(input.energies, input.channels);
        memory.want(input.kept, input.keep);
        memory.want(input.scale, 1);
        memory.want(input.shifts, input.tokens);
        memory.want(input.data, input.tokens * input.row_bytes);
        memory.want(weights.peak, 1);
        memory.want(weights.scale, 1);
        memory.want(weights.data, rows * weights.row_bytes);
        memory.want(weights.row_scales, rows);
        memory.want(token_scales, input.tokens);
        memory.want(balance.sample_factors, input.samples);
        memory.want(balance.for_weights, input.channels);
        memory.want(balance.for_tokens, input.channels);
        memory.want(differences, 1);
        memory.want(other_conversion, compared_rows * weights.row_bytes);
        memory.want(floats, float_rows * input.channels);
        memory.want(workspace, BLASLT_WORKSPACE);
        if (!memory.acquire(gpu)) {
            return false;
        }
        weights.kept            = input.kept;
        weights.channel_factors = balance.for_weights;
        return true;
    }

    blaslt_call call_of(const chunk & chunk) const {
        return {
            plan.operands,
            chunk.count,
            input.tokens,
            columns(),
            int(chunk.node->ne[0]),
            weights.data,
            input.data,
            weights.scale,
            input.scale,
            static_cast<float *>(chunk.node->data) + chunk.first,
            workspace,
        };
    }

    void convert_tokens() {
        if (is_fp8()) {
            launch(measure_samples, input.samples, INPUT_THREADS, gpu.stream(), input);
        }
        if (plan.keep > 0) {
            launch(measure_channels, input.channels / LANES, INPUT_THREADS, gpu.stream(), input);
            launch(rank_channels, input.channels / (INPUT_THREADS / LANES), INPUT_THREADS, gpu.stream(), input);
        }
        launch(is_fp8() ? convert_input<true> : convert_input<false>, input.tokens, INPUT_THREADS, gpu.stream(), input);
    }

    void convert_tokens_to_int8() {
        launch(level_samples, input.samples, INPUT_THREADS, gpu.stream(), input, balance);
        launch(balance_channels, input.channels / LANES, INPUT_THREADS, gpu.stream(), input, balance);
        const weight_rows tokens = { reinterpret_cast<const char *>(input.from), input.channels * sizeof(float),
            input.tokens, input.channels / SLICE };
        converted_weights to     = weights;
        to.data                  = input.data;
        to.channel_factors       = balance.for_tokens;
        to.row_scales            = token_scales;
        launch(rows_to_int8<plain_floats>, convert_blocks(gpu, tokens), CONVERT_THREADS, gpu.stream(), tokens, to);
    }

    void scale_results(const chunk & chunk) {
        float *   out  = static_cast<float *>(chunk.node->data);
        const int rows = chunk.node->ne[0];
        if (is_int8()) {
            launch(scale_sums, input.tokens, INPUT_THREADS, gpu.stream(), out + chunk.first, rows, chunk.count,
                    weights.row_scales, token_scales);
        } else if (chunk.first + chunk.count == rows) {
            launch(shift_results, input.tokens, INPUT_THREADS, gpu.stream(), out, rows, input.shifts);
        }
    }

    void convert(const chunk & chunk, bool directly, const converted_weights & to) {
        const ggml_tensor *  from    = chunk.node->src[0];
        const weight_kernels kernels = directly ? chunk.direct : weight_kernels::of<plain_floats>();
        const int            step    = directly ? chunk.count : dequantized_rows();
        const auto           pass    = [&](weight_kernels::kernel kernel) {
            for (int done = 0; done < chunk.count; done += step) {
                weight_rows rows = rows_of(from, chunk.first + done, std::min(step, chunk.count - done));
                if (!directly) {
                    ggml_get_to_fp32_cuda(from->type)(
                            rows.data, floats, int64_t(rows.rows) * input.channels, gpu.stream());
                    rows.data      = reinterpret_cast<const char *>(floats);
                    rows.row_bytes = input.channels * sizeof(float);
                }
                converted_weights part = to;
                part.data += done * to.row_bytes;
                part.row_scales += done;
                launch(kernel, convert_blocks(gpu, rows), CONVERT_THREADS, gpu.stream(), rows, part);
            }
        };
        if (is_fp8()) {
            fill_bytes(gpu, to.peak, 0, sizeof(*to.peak));
            pass(kernels.measure);
        }
        pass(is_int8() ? kernels.to_int8 : is_fp8() ? kernels.to_fp8 : kernels.to_f16);
    }

    void compare_conversions(const chunk & chunk) {
        converted_weights other = weights;
        other.data              = other_conversion;
        convert(chunk, !plan.is_direct, other);
        fill_bytes(gpu, differences, 0, sizeof(*differences));
        launch(count_differences, compute_units(gpu), CONVERT_THREADS, gpu.stream(), weights.data, other.data,
                chunk.count * weights.row_bytes, differences);
        uint32_t count;
        copy_to_host(gpu, &count, differences, sizeof(count));
        ggml_lf_gpu_note_conversions(chunk.node->src[0], count);
    }
};

} // namespace

status gemm(backend & gpu, const work & work) { return group(gpu, work).run(); }

} // namespace ggml_lf::gpu
