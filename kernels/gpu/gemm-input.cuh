// Converts a batch's activations to f16 or fp8.
//
//   f16 token   | channels                                                            |
//   fp8 token   | channels | the `keep` strongest channels | what rounding took from them |
//
// The libraries take one scale for a whole operand, and a pass that scales every result costs a third of the GEMM's
// time in memory traffic. So the tokens near the batch's usual size share its scale, and only the others' results are
// shifted afterwards.
#pragma once

#include "port.cuh"

#include <climits>

namespace ggml_lf::gpu {

constexpr int INPUT_THREADS = 256;
// The usual size and the strongest channels come from this many tokens, evenly spread.
constexpr int MAX_SAMPLES = INPUT_THREADS;
// The shift of a token that holds an infinity or a NaN.
constexpr int NOT_FINITE = INT_MAX;

struct converted_input {
    const float * from;
    int           channels;
    int           tokens;
    int           samples;
    int           keep;

    uint32_t * sample_peaks;
    float *    energies;
    // The strongest channel first.
    int * kept;

    char *  data;
    size_t  row_bytes;
    float * scale;
    // Each token's results need a factor of 2^shift.
    int * shifts;

    LF_DEVICE const float * token(int index) const { return from + size_t(index) * channels; }
    LF_DEVICE const float * sample(int index) const { return token(int64_t(index) * tokens / samples); }
};

LF_DEVICE uint32_t peak_of(const float * token, int channels) {
    uint32_t peak = 0;
    for (int i = threadIdx.x; i < channels / 4; i += INPUT_THREADS) {
        const float4 quad = reinterpret_cast<const float4 *>(token)[i];
        const larger most;
        peak = most(most(most(peak, magnitude(quad.x)), magnitude(quad.y)), most(magnitude(quad.z), magnitude(quad.w)));
    }
    return across_block<INPUT_THREADS>(peak, larger{});
}

// A block for each sample.
static __global__ void __launch_bounds__(INPUT_THREADS) measure_samples(converted_input input) {
    const uint32_t peak = peak_of(input.sample(blockIdx.x), input.channels);
    if (threadIdx.x == 0) {
        input.sample_peaks[blockIdx.x] = peak;
    }
}

// The sum of a channel's squares, with each sample times `factor_of` it. Those with a factor of 0 need not be finite.
// The block's waves take turns with the samples, and the first gets the sum.
template <typename Factor>
LF_DEVICE float channel_energy(const converted_input & input, int channel, Factor factor_of) {
    constexpr int    WAVES = INPUT_THREADS / LANES;
    __shared__ float of_waves[WAVES][LANES];
    float            energy = 0;
    for (int i = wave(); i < input.samples; i += WAVES) {
        const float factor = factor_of(i), value = factor * input.sample(i)[channel];
        energy += factor != 0 ? value * value : 0;
    }
    of_waves[wave()][lane()] = energy;
    __syncthreads();
    for (int i = 1; i < WAVES && wave() == 0; i++) {
        energy += of_waves[i][lane()];
    }
    return energy;
}

// A block for 32 channels.
static __global__ void __launch_bounds__(INPUT_THREADS) measure_channels(converted_input input) {
    const int   channel = blockIdx.x * LANES + lane();
    const float energy =
            channel_energy(input, channel, [&](int sample) { return float(is_finite(input.sample_peaks[sample])); });
    if (wave() == 0) {
        input.energies[channel] = energy;
    }
}

// A wave for each channel counts the stronger ones. Most waves know after one round that theirs is not kept.
static __global__ void __launch_bounds__(INPUT_THREADS) rank_channels(converted_input input) {
    constexpr int ROUND   = 16 * LANES;
    const int     channel = blockIdx.x * (INPUT_THREADS / LANES) + wave();
    const float   own     = input.energies[channel];
    int           rank    = 0;
    for (int first = 0; first < input.channels && rank < input.keep; first += ROUND) {
        int stronger = 0;
        for (int other = first + lane(); other < first + ROUND && other < input.channels; other += LANES) {
            const float energy = input.energies[other];
            stronger += energy > own || (energy == own && other < channel);
        }
        rank += across_lanes(stronger, summed{});
    }
    if (lane() == 0 && rank < input.keep) {
        input.kept[rank] = channel;
    }
}

// A token shares the batch's fp8 scale if that wastes at most this many of its 15 normal binades.
constexpr int SHARED_BINADES = 4;

LF_DEVICE int usual_exponent(const converted_input & input) {
    constexpr int  BOUND  = 40;
    const uint32_t peak   = int(threadIdx.x) < input.samples ? input.sample_peaks[threadIdx.x] : 0;
    const bool     counts = peak != 0 && is_finite(peak);
    // One sum carries the count in its low bits.
    const int both  = across_block<INPUT_THREADS>(counts ? (fp8_exponent(peak, BOUND) + BOUND) << 10 | 1 : 0, summed{});
    const int count = both & 1023;
    return count == 0 ? 0 : ((both >> 10) + count / 2) / count - BOUND + SHARED_BINADES / 2;
}

// A block for each token.
template <bool IS_FP8>
__global__ void __launch_bounds__(INPUT_THREADS) convert_input(converted_input input) {
    const float *  token = input.token(blockIdx.x);
    const uint32_t peak  = peak_of(token, input.channels);
    const int      own = fp8_exponent(peak, 120), usual = IS_FP8 ? usual_exponent(input) : 0;
    // f16 holds a peak from 2^-6 to 2^15 as it is.
    const bool shares = peak == 0 || (IS_FP8 ? own <= usual && own >= usual - SHARED_BINADES : own <= 6 && own >= -14);
    const int  exponent = shares ? usual : own;
    if (threadIdx.x == 0) {
        input.shifts[blockIdx.x] = is_finite(peak) ? exponent - usual : NOT_FINITE;
        if (blockIdx.x == 0) {
            *input.scale = power_of_two(usual);
        }
    }
    const float up     = power_of_two(-exponent);
    const auto  scaled = [&](float value) { return is_finite(peak) ? up * value : 0; };
    char *      out    = input.data + blockIdx.x * input.row_bytes;
    for (int i = threadIdx.x; i < input.channels / 4; i += INPUT_THREADS) {
        const float4 quad = reinterpret_cast<const float4 *>(token)[i];
        const float  a = scaled(quad.x), b = scaled(quad.y), c = scaled(quad.z), d = scaled(quad.w);
        if constexpr (IS_FP8) {
            reinterpret_cast<uint32_t *>(out)[i] = to_fp8(a, b, c, d);
        } else {
            reinterpret_cast<uint2 *>(out)[i] = { to_f16(a, b), to_f16(c, d) };
        }
    }
    if constexpr (IS_FP8) {
        for (int place = threadIdx.x; place < input.keep; place += INPUT_THREADS) {
            const float   value                      = scaled(token[input.kept[place]]);
            const uint8_t rounded                    = to_fp8(value);
            out[input.channels + place]              = rounded;
            out[input.channels + input.keep + place] = to_fp8(value - from_fp8(rounded));
        }
    }
}

// A block for each token.
static __global__ void __launch_bounds__(INPUT_THREADS) shift_results(float * out, int rows, const int * shifts) {
    const int shift = shifts[blockIdx.x];
    if (shift == 0) {
        return;
    }
    float * token = out + size_t(blockIdx.x) * rows;
    for (int i = threadIdx.x; i < rows; i += INPUT_THREADS) {
        token[i] = shift == NOT_FINITE ? NAN : ldexpf(token[i], shift);
    }
}

} // namespace ggml_lf::gpu
