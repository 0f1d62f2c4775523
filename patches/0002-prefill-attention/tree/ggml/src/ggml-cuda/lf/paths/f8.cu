// F8: prefill attention from a q8_0 cache, on 8-bit matrix instructions.
//
//   tiles    [plane][64 cells]                      packed once for all queries (f8-tiles.cuh)
//   sights   [sequence][block of queries][tile]     whether the mask hides all of a tile, or none
//   a wave   16 queries as int8, and their sums as f32, in registers while the tiles pass through shared memory
//
// A cell's score includes the exponent of its V, so its fp8 weight carries that scale.
#include "f8-tiles.cuh"

#include <algorithm>

namespace ggml_lf::gpu {

namespace {

constexpr int THREADS = 256;

// The waves that share the dimensions of 16 queries' results. NVIDIA's lanes hold two queries each, which leaves too
// few registers for the largest heads.
#if defined(GGML_USE_HIP)
__host__ __device__ constexpr int shares_of(int) { return 1; }
#else
__host__ __device__ constexpr int shares_of(int size) { return size > 128 ? 2 : 1; }
#endif
__host__ __device__ constexpr int queries_of_block(int size) { return THREADS / LANES / shares_of(size) * SIDE; }

// Planes are packed in batches of at most this size, or one at a time.
constexpr size_t PACKED_BYTES = 128 << 20;

// What the mask holds for a block's queries and a tile's cells.
enum sight : uint8_t { SEES_CELLS = 1, HAS_BIASES = 2 };

// A wave for each tile (x), block of queries (y) and sequence (z).
__global__ void __launch_bounds__(LANES) survey_mask(attention call, int queries, uint8_t * sights) {
    const int first = blockIdx.y * queries;
    uint32_t  sight = 0;
    for (int token = first / call.group; token <= call.readable(first + queries - 1) / call.group; token++) {
        LF_UNROLL
        for (int cell = lane(); cell < CELLS; cell += LANES) {
            const float bias = call.bias(call.mask_of(blockIdx.z, token), blockIdx.x * CELLS + cell);
            sight |= (bias != -INFINITY ? SEES_CELLS : 0) | (bias != 0 ? HAS_BIASES : 0);
        }
    }
    sight = across_lanes(sight, [](uint32_t a, uint32_t b) { return a | b; });
    if (lane() == 0) {
        sights[(size_t(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x] = sight;
    }
}

// A wave's queries as int8, each under one scale.
template <int SIZE>
struct rounded_queries {
    uint4 steps[SIZE / 32];
    float scales[2];

    LF_DEVICE rounded_queries(const attention & call, plane in, int first) {
        const float * rows[2];
        float         peaks[2] = {};
        LF_UNROLL
        for (int quad = 0; quad < 2; quad++) {
            rows[quad] = call.query(in, first + query_quad(quad).row) + query_quad(quad).depth;
            LF_UNROLL
            for (int i = 0; i < SIZE / 4; i++) {
                const float value = rows[quad][i / 4 * SIDE + i % 4];
                // fmaxf would drop a NaN, which must reach the result.
                peaks[quad] = fmaxf(peaks[quad], is_finite(magnitude(value)) ? fabsf(value) : INFINITY);
            }
        }
        largest_of_query(peaks);
        const auto word = [&](int quad, int depth) {
            const float   up   = peaks[quad] > 1e-30f ? 127 / peaks[quad] : 0;
            const float * four = rows[quad] + depth;
            return to_int8(up * four[0], up * four[1], up * four[2], up * four[3]);
        };
        LF_UNROLL
        for (int step = 0; step < SIZE / 32; step++) {
            steps[step] = { word(0, 32 * step), word(1, 32 * step), word(0, 32 * step + SIDE),
                word(1, 32 * step + SIDE) };
        }
        scales[0] = call.scale * peaks[0] / 127;
        scales[1] = call.scale * peaks[1] / 127;
    }

    LF_DEVICE product<float> score(const packed_tile<SIZE> & tile, int cells) const {
        product<int> dots = {};
        LF_UNROLL
        for (int step = 0; step < SIZE / 32; step++) {
            multiply_int8(dots, steps[step], tile.keys[cells][step][lane()]);
        }
        product<float> scores;
        LF_UNROLL
        for (int i = 0; i < 8; i++) {
            const int quad = i / 4, cell = cells * SIDE + query_quad(quad).depth + i % 4;
            scores.quads[quad][i % 4] =
                    fmaf(dots.quads[quad][i % 4] * scales[quad], tile.key_scales[cell], tile.value_exponents[cell]);
        }
        return scores;
    }
};

// To the 3 bits of fraction that e4m3 has, with ties to even, at any size.
LF_DEVICE float rounded_as_fp8(float weight) {
    const uint32_t bits = bits_as<uint32_t>(weight);
    return bits_as<float>((bits + 0x7ffff + (bits >> 20 & 1)) & 0xfff00000);
}

// A block for each run of queries (x), split (y) and plane (z). The splits take turns with the tiles.
// Unless it is told that one block at a time will do, ptxas spills to fit two.
template <int SIZE>
__global__ void __launch_bounds__(THREADS, 1)
        attend_in_8_bits(attention call, int first_plane, const packed_tile<SIZE> * tiles, const uint8_t * sights) {
    // The largest heads leave registers for the scores of only half a tile.
    constexpr int STEPS = SIZE > 128 ? 1 : CELLS / 32;
    constexpr int TILES = SIZE / SIDE / shares_of(SIZE), PARTS = sizeof(packed_tile<SIZE>) / sizeof(uint4);
    __shared__ packed_tile<SIZE> tile;
    const int n_tiles = pieces(call.columns, CELLS), split = blockIdx.y, first_tile = wave() % shares_of(SIZE) * TILES;
    const int first = blockIdx.x * queries_of_block(SIZE) + wave() / shares_of(SIZE) * SIDE;
    const plane in  = call.plane_at(first_plane + blockIdx.z);
    tiles += size_t(blockIdx.z) * n_tiles;
    sights += (size_t(in.sequence) * gridDim.x + blockIdx.x) * n_tiles;

    const rounded_queries<SIZE> queries(call, in, first);
    running_softmax<TILES>      state(call, in, first, split);
    for (int index = split; index < n_tiles; index += call.splits) {
        const int sight = sights[index];
        if (!(sight & SEES_CELLS)) {
            continue;
        }
        __syncthreads();
        // With no branch, three loads overlap; more would spill. Past the end, threads copy the last part again.
        _Pragma("unroll 3")
        for (int round = 0; round < pieces(PARTS, THREADS); round++) {
            const int at                         = smaller{}(round * THREADS + int(threadIdx.x), PARTS - 1);
            reinterpret_cast<uint4 *>(&tile)[at] = reinterpret_cast<const uint4 *>(tiles + index)[at];
        }
        __syncthreads();
        for (int first_step = 0; first < call.queries() && first_step < CELLS / 32; first_step += STEPS) {
            product<float> scores[2 * STEPS];
            LF_UNROLL
            for (int i = 0; i < 2 * STEPS; i++) {
                scores[i] = queries.score(tile, 2 * first_step + i);
            }
            if (sight & HAS_BIASES) {
                LF_UNROLL
                for (int quad = 0; quad < 2; quad++) {
                    const char * mask =
                            call.mask_of(in.sequence, call.readable(first + query_quad(quad).row) / call.group);
                    const int column = index * CELLS + first_step * 32 + query_quad(quad).depth;
                    LF_UNROLL
                    for (int i = 0; i < 8 * STEPS; i++) {
                        float & score = scores[i / 4].quads[quad][i % 4];
                        score         = biased(score, call.bias(mask, column + i / 4 * SIDE + i % 4));
                    }
                }
            }
            float factors[2];
            uint4 weights[STEPS];
            state.weigh(scores, factors);
            LF_UNROLL
            for (int step = 0; step < STEPS; step++) {
                const auto word = [&](int half, int quad) {
                    const float(&four)[4] = scores[2 * step + half].quads[quad];
                    const int cell        = (first_step + step) * 32 + half * SIDE + query_quad(quad).depth;
                    // The total must be that of the rounded weights, or every row is biased.
                    LF_UNROLL
                    for (int i = 0; i < 4; i++) {
                        state.totals[quad] =
                                fmaf(rounded_as_fp8(four[i]), tile.value_factors[cell + i], state.totals[quad]);
                    }
                    return to_fp8(four[0], four[1], four[2], four[3]);
                };
                weights[step] = { word(0, 0), word(0, 1), word(1, 0), word(1, 1) };
            }
            LF_UNROLL
            for (int i = 0; i < TILES; i++) {
                rescale_and_add_fp8(state.sums[i], factors, weights,
                        [&](int step) { return tile.values[first_tile + i][first_step + step][lane()]; });
            }
        }
    }
    state.template store<SIZE>(call, in, first, first_tile * SIDE, split);
}

template <int SIZE>
status run(backend & gpu, attention call) {
    const int n_tiles = pieces(call.columns, CELLS), blocks = pieces(call.queries(), queries_of_block(SIZE));
    const int batch = std::clamp<size_t>(PACKED_BYTES / (n_tiles * sizeof(packed_tile<SIZE>)), 1, call.planes());
    // A short batch over a long cache has too few queries to fill the GPU.
    const int splits = std::clamp(std::min(2 * compute_units(gpu) / (blocks * batch), n_tiles / 4), 1, 64);

    scratch             memory;
    uint8_t *           sights;
    packed_tile<SIZE> * tiles;
    memory.want(sights, size_t(call.sequences) * blocks * n_tiles);
    memory.want(tiles, size_t(batch) * n_tiles);
    want_splits(memory, call, splits, SIZE);
    if (!memory.acquire(gpu)) {
        return GGML_LF_GPU_NO_MEMORY;
    }
    launch(survey_mask, dim3(n_tiles, blocks, call.sequences), LANES, gpu.stream(), call, queries_of_block(SIZE),
            sights);
    for (int first = 0; first < call.planes(); first += batch) {
        const int planes = std::min(batch, call.planes() - first);
        launch(pack_tiles<SIZE>, dim3(n_tiles, planes), TILE_THREADS, gpu.stream(), call, first, tiles);
        launch(attend_in_8_bits<SIZE>, dim3(blocks, splits, planes), THREADS, gpu.stream(), call, first, tiles, sights);
    }
    finish_splits(gpu, call, SIZE);
    return GGML_LF_GPU_DONE;
}

} // namespace

status f8(backend & gpu, const work & work) {
    const attention call = attention_of(work.nodes[0]);
    switch (work.nodes[0]->ne[0]) {
        case 64:
            return run<64>(gpu, call);
        case 128:
            return run<128>(gpu, call);
        case 256:
            return run<256>(gpu, call);
        default:
            return GGML_LF_GPU_FAILED;
    }
}

} // namespace ggml_lf::gpu
