// Converts weights and tokens to int8, with one scale for each row or token.
//
// A few strong channels would take the whole range of so wide a scale. Two steps even them out, and both cancel in the
// product:
//
//   weights   each channel times the root of its usual size in this batch, then each 32 times a Hadamard matrix
//   tokens    each channel divided by that root, then the same matrix
//
// The libraries give plain int32 sums, so a last pass applies both scales.
#pragma once

#include "gemm-input.cuh"
#include "gemm-weights.cuh"

namespace ggml_lf::gpu {

struct channel_balance {
    // What brings each sample to a mean square of 1, or 0 for one that says nothing.
    float * sample_factors;
    float * for_weights;
    float * for_tokens;
};

// A block for each sample.
static __global__ void __launch_bounds__(INPUT_THREADS) level_samples(converted_input input, channel_balance balance) {
    const float * token   = input.sample(blockIdx.x);
    const float   down    = inverse_of(peak_of(token, input.channels));
    float         squares = 0;
    for (int i = threadIdx.x; i < input.channels; i += INPUT_THREADS) {
        squares += (down * token[i]) * (down * token[i]);
    }
    squares = across_block<INPUT_THREADS>(squares, summed{});
    if (threadIdx.x == 0) {
        balance.sample_factors[blockIdx.x] = down == 0 ? 0 : down * sqrtf(input.channels / squares);
    }
}

// A block for 32 channels.
static __global__ void __launch_bounds__(INPUT_THREADS)
        balance_channels(converted_input input, channel_balance balance) {
    // A channel that is silent in the samples may be loud in another token.
    constexpr float LEAST_ENERGY = 0.01f;
    const int       channel      = blockIdx.x * LANES + lane();
    const float     energy = channel_energy(input, channel, [&](int sample) { return balance.sample_factors[sample]; });
    if (wave() == 0) {
        const float root             = sqrtf(sqrtf(energy / input.samples + LEAST_ENERGY));
        balance.for_weights[channel] = root;
        // The Hadamard matrix times itself is SLICE.
        balance.for_tokens[channel] = 1 / (SLICE * root);
    }
}

template <typename Source>
LF_DEVICE void read_evened(float (&values)[SLICE], const char * row, int index, const float * all_factors) {
    float factors[SLICE];
    Source::read(values, row, index);
    plain_floats::read(factors, reinterpret_cast<const char *>(all_factors), index);
    LF_UNROLL
    for (int i = 0; i < SLICE; i++) {
        values[i] *= factors[i];
    }
    LF_UNROLL
    for (int distance = 1; distance < SLICE; distance *= 2) {
        LF_UNROLL
        for (int pair = 0; pair < SLICE / 2; pair++) {
            const int   first = pair / distance * 2 * distance + pair % distance;
            const float a = values[first], b = values[first + distance];
            values[first]            = a + b;
            values[first + distance] = a - b;
        }
    }
}

// A wave reads a row twice: for its peak, and again from the cache.
template <typename Source>
__global__ void __launch_bounds__(CONVERT_THREADS) rows_to_int8(weight_rows from, converted_weights to) {
    constexpr int WAVES = CONVERT_THREADS / LANES;
    for (int row = blockIdx.x * WAVES + wave(); row < from.rows; row += gridDim.x * WAVES) {
        float    values[SLICE];
        uint32_t peak = 0;
        for (int index = lane(); index < from.slices; index += LANES) {
            read_evened<Source>(values, from.data + row * from.row_bytes, index, to.channel_factors);
            LF_UNROLL
            for (const float value : values) {
                peak = larger{}(peak, magnitude(value));
            }
        }
        peak = across_lanes(peak, larger{});
        if (lane() == 0) {
            to.row_scales[row] = is_finite(peak) ? bits_as<float>(peak) / 127 : NAN;
        }
        const float up = 127 * inverse_of(peak);
        for (int index = lane(); index < from.slices; index += LANES) {
            read_evened<Source>(values, from.data + row * from.row_bytes, index, to.channel_factors);
            store_bytes(to.data + row * to.row_bytes, index, [&](int i) {
                return to_int8(up * values[i], up * values[i + 1], up * values[i + 2], up * values[i + 3]);
            });
        }
    }
}

// A block for each token turns its sums into floats, where they lie.
static __global__ void __launch_bounds__(INPUT_THREADS)
        scale_sums(float * out, int out_stride, int rows, const float * row_scales, const float * token_scales) {
    uint4 *     sums   = reinterpret_cast<uint4 *>(out + size_t(blockIdx.x) * out_stride);
    const float own    = token_scales[blockIdx.x];
    const auto  scaled = [&](uint32_t sum, float scale) { return bits_as<uint32_t>(int32_t(sum) * scale * own); };
    for (int i = threadIdx.x; i < rows / 4; i += INPUT_THREADS) {
        const uint4  sum   = sums[i];
        const float4 scale = reinterpret_cast<const float4 *>(row_scales)[i];
        sums[i] = { scaled(sum.x, scale.x), scaled(sum.y, scale.y), scaled(sum.z, scale.z), scaled(sum.w, scale.w) };
    }
}

} // namespace ggml_lf::gpu
