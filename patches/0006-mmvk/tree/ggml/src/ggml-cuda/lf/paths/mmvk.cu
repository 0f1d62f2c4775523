// mmvk: up to four matmuls of one input, for 1 to 8 tokens, in one launch that reads each weight once.
//
//   input    [token][slice] 32 int8 codes, and apart from them a scale and a sum
//   blocks   | first matmul's rows | second's | ...      4 waves to a block, and 2 or 4 rows to a wave
//   out      [token][row]
//
// A lane takes every 32nd slice of a row, and each float step is spelled out as an fmaf. So a token's bits depend on
// neither the other tokens, nor the group, nor what the compiler would have fused.
#include "../blocks.cuh"
#include "../stream.cuh"

namespace ggml_lf::gpu {

namespace {

constexpr int THREADS     = 128;
constexpr int MAX_MEMBERS = 4;

// More rows share each read of the tokens; fewer give more waves to hide the memory's latency.
__host__ __device__ constexpr int rows_of_wave(int tokens) { return tokens <= 2 ? 2 : 4; }
__host__ __device__ constexpr int rows_of_block(int tokens) { return rows_of_wave(tokens) * THREADS / LANES; }

// The tokens as int8, in slices.
struct rounded_input {
    uint32_t * codes;
    // A slice's scale, and minus the sum of its rounded values.
    float2 * scales;
    int      slices;
};

struct member {
    const char * weights;
    float *      out;
    size_t       row_bytes;
    int          rows;
    int          first_block;
    ggml_type    type;
};

struct members {
    member each[MAX_MEMBERS];
};

// Eight lanes for each slice.
__global__ void __launch_bounds__(THREADS) round_input(const float4 * from, int quads, rounded_input to) {
    const int      index = blockIdx.x * THREADS + threadIdx.x;
    const float4   quad  = index < quads ? from[index] : float4{};
    const larger   most;
    const uint32_t peak = across_lanes<8>(
            most(most(magnitude(quad.x), magnitude(quad.y)), most(magnitude(quad.z), magnitude(quad.w))), most);
    // An infinity makes the scale one too, and so the token's results NaN, as in stock.
    const float    scale = bits_as<float>(peak) / 127;
    const float    up    = is_finite(peak) && scale > 1e-37f ? 1 / scale : 0;
    const uint32_t codes = up == 0 ? 0 : to_int8(up * quad.x, up * quad.y, up * quad.z, up * quad.w);
    const int      sum   = across_lanes<8>(ggml_cuda_dp4a(codes, EACH_BYTE, 0), summed{});
    if (index < quads) {
        to.codes[index] = codes;
        if (index % 8 == 0) {
            to.scales[index / 8] = { scale, -scale * sum };
        }
    }
}

template <typename Type>
LF_DEVICE float add_slice(float sum, const slice & weights, const uint32_t (&codes)[8], float2 scales) {
    int dots[2] = {};
    LF_UNROLL
    for (int i = 0; i < 8; i++) {
        int & dot = dots[Type::scales_differ ? i / 4 : 0];
        dot       = ggml_cuda_dp4a(weights.codes[i], codes[i], dot);
    }
    float scaled = weights.scales[0] * dots[0];
    if constexpr (Type::scales_differ) {
        scaled = fmaf(weights.scales[1], dots[1], scaled);
    }
    sum = fmaf(scaled, scales.x, sum);
    return Type::has_offset ? fmaf(weights.offset, scales.y, sum) : sum;
}

template <typename Type, int TOKENS, int ROWS>
LF_DEVICE void add_rows(float (&sums)[ROWS][TOKENS], const member & own, int first_row, const rounded_input & input) {
    for (int index = lane(); index < input.slices; index += LANES) {
        slice weights[ROWS];
        LF_UNROLL
        for (int row = 0; row < ROWS; row++) {
            // Past the end a wave reads the last row again, and stores nothing for it.
            weights[row] = Type::read(own.weights + smaller{}(first_row + row, own.rows - 1) * own.row_bytes, index);
        }
        LF_UNROLL
        for (int token = 0; token < TOKENS; token++) {
            const int at = token * input.slices + index;
            uint32_t  codes[8];
            load_words<16>(codes, reinterpret_cast<const char *>(input.codes + 8 * at));
            const float2 scales = input.scales[at];
            LF_UNROLL
            for (int row = 0; row < ROWS; row++) {
                sums[row][token] = add_slice<Type>(sums[row][token], weights[row], codes, scales);
            }
        }
    }
}

// Sums each of COUNT values over the lanes, in the order of `across_lanes`, and leaves value i in the i-th run of
// lanes. At each step a lane hands half of its values to its partner, so this takes about one exchange for each value,
// not five.
template <int COUNT, int WIDTH = LANES>
LF_DEVICE float sum_and_deal(const float (&values)[COUNT]) {
    if constexpr (COUNT == 1) {
        return across_lanes<WIDTH>(values[0], summed{});
    } else {
        const bool is_upper = lane() & WIDTH / 2;
        float      kept[COUNT / 2];
        LF_UNROLL
        for (int i = 0; i < COUNT / 2; i++) {
            const float lower = values[i], upper = values[COUNT / 2 + i];
            kept[i] = (is_upper ? upper : lower) + exchange(is_upper ? lower : upper, WIDTH / 2);
        }
        return sum_and_deal<COUNT / 2, WIDTH / 2>(kept);
    }
}

template <int TOKENS>
__global__ void __launch_bounds__(THREADS) narrow_matmuls(members all, rounded_input input) {
    constexpr int ROWS = rows_of_wave(TOKENS);
    member        own  = all.each[0];
    LF_UNROLL
    for (int i = 1; i < MAX_MEMBERS; i++) {
        if (all.each[i].rows > 0 && int(blockIdx.x) >= all.each[i].first_block) {
            own = all.each[i];
        }
    }
    const int first_row          = (blockIdx.x - own.first_block) * rows_of_block(TOKENS) + wave() * ROWS;
    float     sums[ROWS][TOKENS] = {};
    switch (own.type) {
#define LF_ROW(id, reader, narrow)                                                                                     \
    case id:                                                                                                           \
        if constexpr (narrow != GGML_LF_GPU_NARROW_NEVER) {                                                            \
            add_rows<reader>(sums, own, first_row, input);                                                             \
        }                                                                                                              \
        break;
        LF_WEIGHT_TYPES(LF_ROW)
#undef LF_ROW
        default:
            unsupported();
    }
    constexpr int COUNT = ROWS * (TOKENS <= 2 ? TOKENS : TOKENS <= 4 ? 4 : 8), RUN = LANES / COUNT;
    float         padded[COUNT] = {};
    LF_UNROLL
    for (int i = 0; i < ROWS * TOKENS; i++) {
        padded[i] = sums[i % ROWS][i / ROWS];
    }
    const float result = sum_and_deal(padded);
    const int   row = first_row + lane() / RUN % ROWS, token = lane() / RUN / ROWS;
    if (lane() % RUN == 0 && token < TOKENS && row < own.rows) {
        own.out[size_t(token) * own.rows + row] = result;
    }
}

} // namespace

status mmvk(backend & gpu, const work & work) {
    const ggml_tensor * from   = work.nodes[0]->src[1];
    const int           tokens = ggml_nrows(from), quads = ggml_nelements(from) / 4;
    GGML_ASSERT(work.n_nodes <= MAX_MEMBERS && tokens <= 8);

    rounded_input input = { nullptr, nullptr, int(from->ne[0] / SLICE) };
    scratch       memory;
    memory.want(input.codes, quads);
    memory.want(input.scales, quads / 8);
    if (!memory.acquire(gpu)) {
        return GGML_LF_GPU_NO_MEMORY;
    }
    members all    = {};
    int     blocks = 0;
    for (int i = 0; i < work.n_nodes; i++) {
        const ggml_tensor * weights = work.nodes[i]->src[0];
        all.each[i]                 = {
                            static_cast<const char *>(weights->data),
                            static_cast<float *>(work.nodes[i]->data),
                            weights->nb[1],
                            int(weights->ne[1]),
                            blocks,
                            weights->type,
        };
        blocks += pieces(all.each[i].rows, rows_of_block(tokens));
    }
    void (*const kernels[])(members, rounded_input) = {
        narrow_matmuls<1>,
        narrow_matmuls<2>,
        narrow_matmuls<3>,
        narrow_matmuls<4>,
        narrow_matmuls<5>,
        narrow_matmuls<6>,
        narrow_matmuls<7>,
        narrow_matmuls<8>,
    };
    launch(round_input, pieces(quads, THREADS), THREADS, gpu.stream(), static_cast<const float4 *>(from->data), quads,
            input);
    launch(kernels[tokens - 1], blocks, THREADS, gpu.stream(), all, input);
    return GGML_LF_GPU_DONE;
}

} // namespace ggml_lf::gpu
