// What 0002's and 0009's kernels share: the node, the running softmax, and the joining of splits.
//
// A plane is one sequence's use of one KV head. Its queries are its pairs of token and head, a token's heads side by
// side.
//
//   q, out          [sequence][token][head][dimension]          f32; q has strides of its own
//   k, v            [sequence][KV head][cell][dimension]        by strides
//   mask            [sequence][token][column]                   f16; -inf hides the column
//   kv_rows         [sequence][column]                          the column's cell; without it, they are the same
//   split_results   [sequence][token][head][split][dimension]
//
// Rows belong to different clients, so a hidden cell must reach none. A matrix instruction would spread a NaN in V even
// with a weight of 0. So such a cell's V becomes 0 and its K becomes NaN, and `biased` then drops the score where it is
// hidden.
#pragma once

#include "matrix.cuh"
#include "stream.cuh"

#include <cmath>

namespace ggml_lf::gpu {

constexpr float LOG2_E = 1.44269504f;

struct strided {
    const char * data;
    size_t       strides[3];

    LF_DEVICE const char * at(int row, int head, int sequence) const {
        return data + row * strides[0] + head * strides[1] + sequence * strides[2];
    }
};

struct plane {
    int sequence;
    int kv_head;
};

struct attention {
    strided       q, k, v, mask, kv_rows;
    const float * sinks;
    float *       out;
    int           tokens, columns, kv_heads, group, sequences, mask_sequences, sequences_of_cache;
    // The bytes between columns of the mask. With no mask it is 0, and `mask` is any readable place.
    int mask_step;
    // Scores are in base 2.
    float scale;

    // With more than one split, each leaves its own result, and the log of its share of the softmax.
    int     splits;
    float * split_results;
    float * split_shares;

    __host__ __device__ int queries() const { return tokens * group; }
    __host__ __device__ int planes() const { return sequences * kv_heads; }

    LF_DEVICE plane plane_at(int index) const { return { index / kv_heads, index % kv_heads }; }
    LF_DEVICE int   head_of(plane in, int query) const { return in.kv_head * group + query % group; }

    // Past the last query a lane reads that one again, and stores nothing.
    LF_DEVICE int readable(int query) const { return smaller{}(query, queries() - 1); }

    LF_DEVICE const float * query(plane in, int query) const {
        return reinterpret_cast<const float *>(
                q.at(readable(query) / group, head_of(in, readable(query)), in.sequence));
    }

    // No load below hangs on a lane's own branch, or each would wait for the one before it.

    // The rows of K and V that COUNT columns stand for. Padding gets some real row, which its bias then hides.
    template <int COUNT>
    LF_DEVICE void cells(int (&rows)[COUNT], plane in, int first_column) const {
        LF_UNROLL
        for (int i = 0; i < COUNT; i++) {
            rows[i] = smaller{}(first_column + i, columns - 1);
        }
        if (kv_rows.data) {
            LF_UNROLL
            for (int & row : rows) {
                row = larger{}(reinterpret_cast<const int *>(kv_rows.at(in.sequence, 0, 0))[row], 0);
            }
        }
    }

    LF_DEVICE const char * cell(const strided & cache, plane in, int row) const {
        return cache.at(row, in.kv_head, in.sequence / sequences_of_cache);
    }

    LF_DEVICE const char * mask_of(int sequence, int token) const {
        return mask.at(token, 0, sequence % mask_sequences);
    }

    LF_DEVICE float bias(const char * mask_row, int column) const {
        const uint32_t bits =
                *reinterpret_cast<const uint16_t *>(mask_row + uint32_t(mask_step * smaller{}(column, columns - 1)));
        return LOG2_E * from_f16(bits & (mask_step ? 0xffff : 0)) + (column < columns ? 0 : -INFINITY);
    }
};

LF_DEVICE float biased(float score, float bias) { return bias == -INFINITY ? bias : score + bias; }

inline attention attention_of(const ggml_tensor * node) {
    const auto rows = [](const ggml_tensor * of) {
        return of ? strided{ static_cast<const char *>(of->data), { of->nb[1], of->nb[2], of->nb[3] } } : strided{};
    };
    const ggml_tensor *q = node->src[0], *k = node->src[1], *mask = node->src[3], *sinks = node->src[4],
                      *kv_rows = node->src[5];
    float scale;
    memcpy(&scale, node->op_params, sizeof(scale));
    return {
        rows(q),
        rows(k),
        rows(node->src[2]),
        mask ? rows(mask) : strided{ rows(q).data, {} },
        rows(kv_rows),
        sinks ? static_cast<const float *>(sinks->data) : nullptr,
        static_cast<float *>(node->data),
        int(q->ne[1]),
        int(kv_rows ? kv_rows->ne[0] : k->ne[1]),
        int(k->ne[2]),
        int(q->ne[2] / k->ne[2]),
        int(q->ne[3]),
        int(mask ? mask->ne[3] : 1),
        int(q->ne[3] / k->ne[3]),
        mask ? 2 : 0,
        LOG2_E * scale,
        1,
        nullptr,
        nullptr,
    };
}

// A wave's 16 queries, and TILES * 16 dimensions of their results.
//
// The weights of a step are relative to that step's own largest score, not to the largest so far: in fp8 a long tail
// behind one strong cell would otherwise round to 0.
template <int TILES>
struct running_softmax {
    // The largest weight is 2^TOP, which fp8 holds.
    static constexpr float TOP = 8;
    // A step this far under the peak, in bits, no longer counts. It bounds the sums.
    static constexpr float REACH    = 32;
    static constexpr float NO_SCORE = -1e30f;

    product<float> sums[TILES] = {};
    // Each quad's own part of its query's sum of weights.
    float totals[2];
    float peak[2], reference[2];

    LF_DEVICE running_softmax(const attention & call, plane in, int first_query, int split) {
        LF_UNROLL
        for (int quad = 0; quad < 2; quad++) {
            const bool has_sink = call.sinks && split == 0;
            const int  head     = call.head_of(in, call.readable(first_query + query_quad(quad).row));
            peak[quad] = reference[quad] = has_sink ? fmaxf(LOG2_E * call.sinks[head], NO_SCORE) : NO_SCORE;
            totals[quad]                 = has_sink && query_quad(quad).depth == 0 ? 256 : 0;
        }
    }

    // Turns scores into weights. The caller adds those to the totals, and rescales the sums by `factors`.
    // For a query that sees none of the cells, the weights are 0 and the factor is 1.
    template <int COUNT>
    LF_DEVICE void weigh(product<float> (&scores)[COUNT], float (&factors)[2]) {
        float top[2] = { -INFINITY, -INFINITY };
        LF_UNROLL
        for (int i = 0; i < COUNT * 8; i++) {
            top[i / 4 % 2] = fmaxf(top[i / 4 % 2], scores[i / 8].quads[i / 4 % 2][i % 4]);
        }
        largest_of_query(top);
        LF_UNROLL
        for (int quad = 0; quad < 2; quad++) {
            peak[quad]       = fmaxf(peak[quad], top[quad]);
            const float next = top[quad] == -INFINITY ? reference[quad] : fmaxf(top[quad], peak[quad] - REACH);
            factors[quad]    = quick_exp2(reference[quad] - next);
            reference[quad]  = next;
            totals[quad] *= factors[quad];
            LF_UNROLL
            for (int i = 0; i < COUNT * 4; i++) {
                float & score = scores[i / 4].quads[quad][i % 4];
                score         = quick_exp2(score - next + TOP);
            }
        }
    }

    // The sums are the dimensions from `first_dimension` on, of SIZE.
    template <int SIZE>
    LF_DEVICE void store(const attention & call, plane in, int first_query, int first_dimension, int split) {
        sum_of_query(totals);
        LF_UNROLL
        for (int quad = 0; quad < 2; quad++) {
            const quad_at at    = query_quad(quad);
            const int     query = first_query + at.row;
            if (query >= call.queries()) {
                continue;
            }
            const size_t token  = size_t(in.sequence) * call.tokens + query / call.group;
            const size_t row    = (token * call.kv_heads * call.group + call.head_of(in, query)) * call.splits + split;
            const float  weight = totals[quad], factor = weight == 0 ? 0 : 1 / weight;
            float * out = (call.splits > 1 ? call.split_results : call.out) + row * SIZE + first_dimension + at.depth;
            LF_UNROLL
            for (int tile = 0; tile < TILES; tile++) {
                const float(&sum)[4] = sums[tile].quads[quad];
                *reinterpret_cast<float4 *>(
                        out + tile * SIDE) = { factor * sum[0], factor * sum[1], factor * sum[2], factor * sum[3] };
            }
            if (call.splits > 1 && first_dimension + at.depth == 0) {
                call.split_shares[row] = weight == 0 ? -INFINITY : reference[quad] + log2f(weight);
            }
        }
    }
};

// A block for each row of the result, and a thread for each dimension. An empty split changes no bit.
static __global__ void join_splits(attention call) {
    const size_t  first  = size_t(blockIdx.x) * call.splits;
    const float * shares = call.split_shares + first;
    float         top = -1e30f, total = 0, sum = 0;
    for (int split = 0; split < call.splits; split++) {
        top = fmaxf(top, shares[split]);
    }
    for (int split = 0; split < call.splits; split++) {
        const float weight = quick_exp2(shares[split] - top);
        total += weight;
        sum = fmaf(weight, call.split_results[(first + split) * blockDim.x + threadIdx.x], sum);
    }
    call.out[size_t(blockIdx.x) * blockDim.x + threadIdx.x] = total == 0 ? sum : sum / total;
}

inline void want_splits(scratch & memory, attention & call, int splits, int size) {
    call.splits       = splits;
    const size_t rows = splits > 1 ? size_t(call.planes()) * call.queries() * splits : 0;
    memory.want(call.split_results, rows * size);
    memory.want(call.split_shares, rows);
}

inline void finish_splits(backend & gpu, const attention & call, int size) {
    if (call.splits > 1) {
        launch(join_splits, call.planes() * call.queries(), size, gpu.stream(), call);
    }
}

} // namespace ggml_lf::gpu
