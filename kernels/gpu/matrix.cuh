// A wave's product of 16 queries and 16 items, on gfx12's WMMA or NVIDIA's mma.
//
// For each 16 steps of depth, a lane holds two quads of each operand: four values of one row, side by side. The product
// has the queries' layout, with items for depth, so it can be the next product's queries without leaving its lane.
//
//   queries of lane L   quad 0                              quad 1
//   gfx12               row L % 16, depth L / 16 * 8        the same row, 4 deeper
//   NVIDIA              row L / 4,  depth L % 4 * 4         8 rows further, the same depth
#pragma once

#include "port.cuh"

namespace ggml_lf::gpu {

constexpr int SIDE = 16;

struct quad_at {
    int row;
    int depth;
};

#if defined(GGML_USE_HIP)
LF_DEVICE quad_at query_quad(int quad) { return { lane() % 16, lane() / 16 * 8 + 4 * quad }; }
LF_DEVICE quad_at item_quad(int quad) { return query_quad(quad); }
#else
LF_DEVICE quad_at query_quad(int quad) { return { lane() / 4 + 8 * quad, lane() % 4 * 4 }; }
// Two mma of 8 columns take turns with pairs of items, so that a lane's four results are neighbours.
LF_DEVICE quad_at item_quad(int quad) { return { lane() / 8 * 4 + 2 * quad + lane() / 4 % 2, lane() % 4 * 4 }; }
#endif

// Gives each quad the largest value that any quad of its query has.
LF_DEVICE void largest_of_query(float (&values)[2]) {
#if defined(GGML_USE_HIP)
    const float own = fmaxf(values[0], values[1]);
    values[0] = values[1] = fmaxf(own, exchange(own, 16));
#else
    values[0]        = across_lanes<4>(values[0], larger{});
    values[1]        = across_lanes<4>(values[1], larger{});
#endif
}

// Gives each quad the sum of what the quads of its query have.
LF_DEVICE void sum_of_query(float (&values)[2]) {
#if defined(GGML_USE_HIP)
    const float own = values[0] + values[1];
    values[0] = values[1] = own + exchange(own, 16);
#else
    values[0]        = across_lanes<4>(values[0], summed{});
    values[1]        = across_lanes<4>(values[1], summed{});
#endif
}

template <typename T>
struct product {
    T quads[2][4];
};

LF_DEVICE void rescale(product<float> & sum, const float (&factors)[2]) {
    LF_UNROLL
    for (int i = 0; i < 8; i++) {
        sum.quads[i / 4][i % 4] *= factors[i / 4];
    }
}

#if defined(LF_GFX12)
typedef float    float_x8 __attribute__((vector_size(32)));
typedef int      int_x8 __attribute__((vector_size(32)));
typedef int      int_x2 __attribute__((vector_size(8)));
typedef _Float16 half_x8 __attribute__((vector_size(16)));
#endif

// 16 steps of f16: x and y are the first quad, z and w the second.
LF_DEVICE void multiply_f16(product<float> & sum, uint4 queries, uint4 items) {
#if defined(LF_GFX12)
    sum = bits_as<product<float>>(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(
            bits_as<half_x8>(items), bits_as<half_x8>(queries), bits_as<float_x8>(sum)));
#elif LF_SM >= 800
    auto & [a, b]    = sum.quads;
    const uint4 rows = { queries.x, queries.z, queries.y, queries.w };
    ptx::mma_f16(a[0], a[1], b[0], b[1], rows, { items.x, items.y });
    ptx::mma_f16(a[2], a[3], b[2], b[3], rows, { items.z, items.w });
#else
    unsupported(sum, queries, items);
#endif
}

// 32 steps of 8 bits: x and y are the quads of the first 16, z and w of the rest.
LF_DEVICE void multiply_int8(product<int> & sum, uint4 queries, uint4 items) {
#if defined(LF_GFX12)
    int_x8 both = bits_as<int_x8>(sum);
    both        = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(
                   true, int_x2{ int(items.x), int(items.y) }, true, int_x2{ int(queries.x), int(queries.y) }, both, false);
    both = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(
            true, int_x2{ int(items.z), int(items.w) }, true, int_x2{ int(queries.z), int(queries.w) }, both, false);
    sum = bits_as<product<int>>(both);
#elif LF_SM >= 800
    auto & [a, b] = sum.quads;
    ptx::mma_s8(a[0], a[1], b[0], b[1], queries, { items.x, items.z });
    ptx::mma_s8(a[2], a[3], b[2], b[3], queries, { items.y, items.w });
#else
    unsupported(sum, queries, items);
#endif
}

LF_DEVICE void multiply_fp8(product<float> & sum, uint4 queries, uint4 items) {
#if defined(LF_GFX12)
    float_x8 both = bits_as<float_x8>(sum);
    both          = __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12(
                     int_x2{ int(items.x), int(items.y) }, int_x2{ int(queries.x), int(queries.y) }, both);
    both = __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12(
            int_x2{ int(items.z), int(items.w) }, int_x2{ int(queries.z), int(queries.w) }, both);
    sum = bits_as<product<float>>(both);
#elif LF_SM >= 890 && CUDART_VERSION >= 12040
    auto & [a, b] = sum.quads;
    ptx::mma_e4m3(a[0], a[1], b[0], b[1], queries, { items.x, items.z });
    ptx::mma_e4m3(a[2], a[3], b[2], b[3], queries, { items.y, items.w });
#else
    unsupported(sum, queries, items);
#endif
}

// sum = factors * sum + the product over STEPS * 32 steps. `items` gives each step's operand.
template <int STEPS, typename Items>
LF_DEVICE void rescale_and_add_fp8(
        product<float> & sum, const float (&factors)[2], const uint4 (&queries)[STEPS], Items items) {
#if defined(GGML_USE_HIP)
    rescale(sum, factors);
    LF_UNROLL
    for (int step = 0; step < STEPS; step++) {
        multiply_fp8(sum, queries[step], items(step));
    }
#else
    // The accumulator of sm_89's fp8 mma has too few bits for a long sum, so it gets only these steps.
    product<float> part = {};
    LF_UNROLL
    for (int step = 0; step < STEPS; step++) {
        multiply_fp8(part, queries[step], items(step));
    }
    LF_UNROLL
    for (int i = 0; i < 8; i++) {
        float & value = sum.quads[i / 4][i % 4];
        value         = fmaf(value, factors[i / 4], part.quads[i / 4][i % 4]);
    }
#endif
}

} // namespace ggml_lf::gpu
