// Band attention: one pass over the cache serves 64 queries, which is 8 tokens of a GQA group of 8. A cell becomes f16
// on its way into shared memory, so a q8_0 cache needs no copy.
//
//   columns   | 128 cells: split 0 | split 1 | ... | split 0 | ...      a block steps through its own by 32 cells
//   shared    keys[32 cells][dimensions] and values[8 fours of cells][dimensions], as f16
//
// Which split sums a cell follows from its column alone, and cells that a query does not see change none of its bits.
// So a row's result depends on neither the other rows nor the cache's padding.
#include "../attention.cuh"
#include "../caches.cuh"

#include <algorithm>

namespace ggml_lf::gpu {

namespace {

constexpr int CELLS   = 32;
constexpr int QUERIES = 64;
// The splits take turns with runs of this many cells.
constexpr int RUN = 128;

// The largest heads would not fit a wave's registers, so two waves share the dimensions of their results.
__host__ __device__ constexpr int shares_of(int size) { return size > 128 ? 2 : 1; }
__host__ __device__ constexpr int threads_of(int size) { return QUERIES / SIDE * shares_of(size) * LANES; }

constexpr uint32_t F16_NANS = 0x7e007e00;

// Whether one of four f16 has every bit of its exponent set.
LF_DEVICE bool has_inf_or_nan(uint2 quad) {
    constexpr uint32_t EXPONENTS = 0x7c007c00, ONES = 0x04000400, SIGNS = 0x80008000;
    return (((quad.x & EXPONENTS) + ONES) | ((quad.y & EXPONENTS) + ONES)) & SIGNS;
}

template <int SIZE>
struct shared_tile {
    // The extra quad puts neighbouring cells in different banks.
    uint2 keys[CELLS][SIZE / 4 + 1];
    // Here a quad is one dimension of four cells.
    uint2 values[CELLS / 4][SIZE];

    template <typename Cache>
    LF_DEVICE void fill(const attention & call, plane in, int first_column) {
        constexpr int THREADS = threads_of(SIZE), QUADS = SIZE / 4;
        LF_UNROLL
        for (int round = 0; round < CELLS / 4 * QUADS / THREADS; round++) {
            const int cells = (round * THREADS + threadIdx.x) / QUADS, quad = threadIdx.x % QUADS;
            int       rows[4];
            uint2     read[4];
            call.cells(rows, in, first_column + 4 * cells);
            LF_UNROLL
            for (int i = 0; i < 4; i++) {
                const uint2 key           = Cache::read(call.cell(call.k, in, rows[i]), 4 * quad);
                const uint2 value         = Cache::read(call.cell(call.v, in, rows[i]), 4 * quad);
                const bool  is_bad        = has_inf_or_nan(value);
                keys[4 * cells + i][quad] = { is_bad ? F16_NANS : key.x, key.y };
                read[i]                   = { is_bad ? 0 : value.x, is_bad ? 0 : value.y };
            }
            LF_UNROLL
            for (int i = 0; i < 4; i++) {
                const auto half = [&](int cell) {
                    return (i < 2 ? read[cell].x : read[cell].y) >> i % 2 * 16 & 0xffff;
                };
                values[cells][4 * quad + i] = { half(0) | half(1) << 16, half(2) | half(3) << 16 };
            }
        }
    }

    LF_DEVICE uint4 key_operand(int first_cell, int first_dimension) const {
        const auto  quad = [&](quad_at at) { return keys[first_cell + at.row][(first_dimension + at.depth) / 4]; };
        const uint2 a = quad(item_quad(0)), b = quad(item_quad(1));
        return { a.x, a.y, b.x, b.y };
    }

    LF_DEVICE uint4 value_operand(int first_dimension, int first_cell) const {
        const auto  quad = [&](quad_at at) { return values[(first_cell + at.depth) / 4][first_dimension + at.row]; };
        const uint2 a = quad(item_quad(0)), b = quad(item_quad(1));
        return { a.x, a.y, b.x, b.y };
    }
};

LF_DEVICE uint4 f16_operand(const float * a, const float * b) {
    return { to_f16(a[0], a[1]), to_f16(a[2], a[3]), to_f16(b[0], b[1]), to_f16(b[2], b[3]) };
}

// A block for each 64 queries (x), split (y) and plane (z).
template <int SIZE, typename Cache>
__global__ void __launch_bounds__(threads_of(SIZE)) attend_in_band(attention call) {
    constexpr int DIMENSIONS = SIZE / shares_of(SIZE);
    __shared__ shared_tile<SIZE> tile;
    const int                    split = blockIdx.y, first_dimension = wave() % shares_of(SIZE) * DIMENSIONS;
    const int                    first = blockIdx.x * QUERIES + wave() / shares_of(SIZE) * SIDE;
    const plane                  in    = call.plane_at(blockIdx.z);
    // The other waves only help to fill the tile.
    const bool has_queries = first < call.queries();

    const float * rows[2];
    const char *  masks[2];
    LF_UNROLL
    for (int quad = 0; quad < 2; quad++) {
        rows[quad]  = call.query(in, first + query_quad(quad).row) + query_quad(quad).depth;
        masks[quad] = call.mask_of(in.sequence, call.readable(first + query_quad(quad).row) / call.group);
    }
    uint4 queries[SIZE / SIDE];
    LF_UNROLL
    for (int step = 0; step < SIZE / SIDE; step++) {
        queries[step] = f16_operand(rows[0] + step * SIDE, rows[1] + step * SIDE);
    }

    running_softmax<DIMENSIONS / SIDE> state(call, in, first, split);
    for (int column = split * RUN; column < call.columns;
            column += (column + CELLS) % RUN ? CELLS : CELLS + (call.splits - 1) * RUN) {
        product<float> scores[CELLS / SIDE];
        bool           sees_cells = false;
        LF_UNROLL
        for (int i = 0; i < CELLS / SIDE * 8; i++) {
            const int   quad = i / 4 % 2;
            const float bias = call.bias(masks[quad], column + i / 8 * SIDE + query_quad(quad).depth + i % 4);
            scores[i / 8].quads[quad][i % 4] = bias;
            sees_cells |= bias != -INFINITY;
        }
        if (!__syncthreads_or(sees_cells)) {
            continue;
        }
        tile.template fill<Cache>(call, in, column);
        __syncthreads();
        if (!has_queries) {
            continue;
        }
        LF_UNROLL
        for (int cells = 0; cells < CELLS / SIDE; cells++) {
            product<float> dots = {};
            LF_UNROLL
            for (int step = 0; step < SIZE / SIDE; step++) {
                multiply_f16(dots, queries[step], tile.key_operand(cells * SIDE, step * SIDE));
            }
            LF_UNROLL
            for (int i = 0; i < 8; i++) {
                float & score = scores[cells].quads[i / 4][i % 4];
                score         = biased(call.scale * dots.quads[i / 4][i % 4], score);
            }
        }
        float factors[2];
        state.weigh(scores, factors);
        LF_UNROLL
        for (product<float> & sum : state.sums) {
            rescale(sum, factors);
        }
        LF_UNROLL
        for (int cells = 0; cells < CELLS / SIDE; cells++) {
            const uint4 weights = f16_operand(scores[cells].quads[0], scores[cells].quads[1]);
            LF_UNROLL
            for (int i = 0; i < 8; i++) {
                state.totals[i / 4] += scores[cells].quads[i / 4][i % 4];
            }
            LF_UNROLL
            for (int i = 0; i < DIMENSIONS / SIDE; i++) {
                multiply_f16(state.sums[i], weights, tile.value_operand(first_dimension + i * SIDE, cells * SIDE));
            }
        }
    }
    state.template store<SIZE>(call, in, first, first_dimension, split);
}

template <int SIZE>
status run(backend & gpu, attention call, ggml_type type) {
    // It must not depend on the batch. A cache too short for all the splits only leaves out the empty ones.
    const int splits = std::clamp(3 * compute_units(gpu) / call.kv_heads, 2, 64);
    scratch   memory;
    want_splits(memory, call, std::min(splits, pieces(call.columns, RUN)), SIZE);
    if (!memory.acquire(gpu)) {
        return GGML_LF_GPU_NO_MEMORY;
    }
    const dim3 blocks(pieces(call.queries(), QUERIES), call.splits, call.planes());
#define LF_ROW(id, reader)                                                                                             \
    if (type == id) {                                                                                                  \
        launch(attend_in_band<SIZE, reader>, blocks, threads_of(SIZE), gpu.stream(), call);                            \
    }
    LF_CACHE_TYPES(LF_ROW)
#undef LF_ROW
    finish_splits(gpu, call, SIZE);
    return GGML_LF_GPU_DONE;
}

} // namespace

status band(backend & gpu, const work & work) {
    const attention call = attention_of(work.nodes[0]);
    const ggml_type type = work.nodes[0]->src[1]->type;
    switch (work.nodes[0]->ne[0]) {
        case 64:
            return run<64>(gpu, call, type);
        case 128:
            return run<128>(gpu, call, type);
        case 256:
            return run<256>(gpu, call, type);
        default:
            return GGML_LF_GPU_FAILED;
    }
}

} // namespace ggml_lf::gpu
