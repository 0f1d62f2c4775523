// Converts weights to f16 or fp8.
//
//   f16 row   | channels                                                                  |
//   fp8 row   | channels | what rounding took from the `keep` kept channels | those channels |    times one scale
//
// gemm-input.cuh puts the last two parts in the other order, so the GEMM adds both first-order corrections.
#pragma once

#include "blocks.cuh"
#include "stream.cuh"

namespace ggml_lf::gpu {

constexpr int CONVERT_THREADS = 256;

struct weight_rows {
    const char * data;
    size_t       row_bytes;
    int          rows;
    int          slices;
};

struct converted_weights {
    char *      data;
    size_t      row_bytes;
    int         keep;
    const int * kept;
    // The largest magnitude, which `scale` follows from.
    uint32_t * peak;
    float *    scale;
    // For int8.
    const float * channel_factors;
    float *       row_scales;
};

LF_DEVICE int weight_exponent(uint32_t peak) { return fp8_exponent(peak, 60); }

// The values that the base's dequantizer gives, bit for bit.
template <typename Type>
struct quantized {
    static LF_DEVICE void read(float (&values)[SLICE], const char * row, int index) {
        const slice read = Type::read(row, index);
        LF_UNROLL
        for (int i = 0; i < SLICE; i++) {
            const float scaled = read.scales[i / 16] * signed_byte(read.codes[i / 4], i % 4);
            values[i]          = Type::has_offset ? scaled - read.offset : scaled;
        }
    }
};

struct plain_floats {
    static LF_DEVICE void read(float (&values)[SLICE], const char * row, int index) {
        uint32_t words[SLICE];
        load_words<16>(words, row + index * sizeof(words));
        LF_UNROLL
        for (int i = 0; i < SLICE; i++) {
            values[i] = bits_as<float>(words[i]);
        }
    }
};

// `quad` gives the four bytes from place i of a slice on.
template <typename Quad>
LF_DEVICE void store_bytes(char * row, int index, Quad quad) {
    uint4 * out = reinterpret_cast<uint4 *>(row) + 2 * index;
    out[0]      = { quad(0), quad(4), quad(8), quad(12) };
    out[1]      = { quad(16), quad(20), quad(24), quad(28) };
}

// Calls `visit` with this thread's share of the slices.
template <typename Source, typename Visit>
LF_DEVICE void each_slice(const weight_rows & from, Visit visit) {
    for (int i = blockIdx.x * CONVERT_THREADS + threadIdx.x; i < from.rows * from.slices;
            i += gridDim.x * CONVERT_THREADS) {
        const int row = i / from.slices, index = i % from.slices;
        float     values[SLICE];
        Source::read(values, from.data + row * from.row_bytes, index);
        visit(values, row, index);
    }
}

template <typename Source>
__global__ void __launch_bounds__(CONVERT_THREADS) measure_weights(weight_rows from, converted_weights to) {
    uint32_t peak = 0;
    each_slice<Source>(from, [&](const float(&values)[SLICE], int, int) {
        LF_UNROLL
        for (const float value : values) {
            peak = larger{}(peak, magnitude(value));
        }
    });
    peak = across_lanes(peak, larger{});
    if (lane() == 0) {
        atomicMax(to.peak, peak);
    }
}

template <typename Source>
__global__ void __launch_bounds__(CONVERT_THREADS) weights_to_fp8(weight_rows from, converted_weights to) {
    const int   exponent = weight_exponent(*to.peak), thread = blockIdx.x * CONVERT_THREADS + threadIdx.x;
    const float up = power_of_two(-exponent);
    if (thread == 0) {
        *to.scale = power_of_two(exponent);
    }
    each_slice<Source>(from, [&](const float(&values)[SLICE], int row, int index) {
        store_bytes(to.data + row * to.row_bytes, index, [&](int i) {
            return to_fp8(up * values[i], up * values[i + 1], up * values[i + 2], up * values[i + 3]);
        });
    });
    for (int i = thread; i < from.rows * to.keep; i += gridDim.x * CONVERT_THREADS) {
        const int row = i / to.keep, place = i % to.keep, channel = to.kept[place];
        float     values[SLICE];
        uint32_t  bits = 0;
        Source::read(values, from.data + row * from.row_bytes, channel / SLICE);
        // An index that varies would move the array out of registers.
        LF_UNROLL
        for (int j = 0; j < SLICE; j++) {
            bits |= bits_as<uint32_t>(values[j]) & -(1u << channel % SLICE >> j & 1);
        }
        const float   value    = up * bits_as<float>(bits);
        const uint8_t rounded  = to_fp8(value);
        char *        extra    = to.data + row * to.row_bytes + from.slices * SLICE;
        extra[place]           = to_fp8(value - from_fp8(rounded));
        extra[to.keep + place] = rounded;
    }
}

template <typename Source>
__global__ void __launch_bounds__(CONVERT_THREADS) weights_to_f16(weight_rows from, converted_weights to) {
    each_slice<Source>(from, [&](const float(&values)[SLICE], int row, int index) {
        uint4 * out = reinterpret_cast<uint4 *>(to.data + row * to.row_bytes) + 4 * index;
        LF_UNROLL
        for (int i = 0; i < 4; i++) {
            const auto pair = [&](int j) { return to_f16(values[8 * i + j], values[8 * i + j + 1]); };
            out[i]          = { pair(0), pair(2), pair(4), pair(6) };
        }
    });
}

inline weight_rows rows_of(const ggml_tensor * weights, int first, int count) {
    return { static_cast<const char *>(weights->data) + first * weights->nb[1], weights->nb[1], count,
        int(weights->ne[0] / SLICE) };
}

// Enough blocks to fill the GPU, and few enough that their atomics cost nothing.
inline dim3 convert_blocks(const backend & gpu, const weight_rows & from) {
    return dim3(std::min(pieces(from.rows * from.slices, CONVERT_THREADS), 32 * compute_units(gpu)));
}

} // namespace ggml_lf::gpu
