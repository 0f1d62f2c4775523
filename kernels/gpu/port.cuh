// One spelling, for HIP and CUDA, of what a lane and a wave can do.
#pragma once

#include "native.cuh"

#include <cstdint>
#include <cstring>

#if defined(__GFX12__)
#define LF_GFX12
#elif defined(__CUDA_ARCH__) && !defined(GGML_USE_HIP)
#define LF_SM __CUDA_ARCH__
#endif

#define LF_DEVICE __device__ __forceinline__
#define LF_UNROLL _Pragma("unroll")

namespace ggml_lf::gpu {

// A GPU with 64 lanes runs two such waves as one.
constexpr int LANES = 32;

template <typename T>
__host__ __device__ constexpr T pieces(T size, int piece) {
    return (size + piece - 1) / piece;
}

LF_DEVICE int lane() { return threadIdx.x % LANES; }
LF_DEVICE int wave() { return threadIdx.x / LANES; }

// libggml-lf launches no kernel on a GPU that lacks its instructions.
template <typename... Unused>
LF_DEVICE void unsupported(const Unused &...) {
#if defined(LF_SM)
    __trap();
#elif defined(__HIP_DEVICE_COMPILE__)
    __builtin_trap();
#endif
}

template <typename To, typename From>
LF_DEVICE To bits_as(const From & from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
#if defined(_MSC_VER) && !defined(__clang__)
    // With MSVC, nvcc has none of gcc's builtins.
    memcpy(&to, &from, sizeof(to));
#else
    // HIP's own memcpy goes byte by byte, and the compiler does not undo that.
    __builtin_memcpy(&to, &from, sizeof(to));
#endif
    return to;
}

// The value of the lane whose number differs from this one's by the bits of `distance`.
template <typename T>
LF_DEVICE T exchange(T value, int distance) {
#if defined(GGML_USE_HIP)
    return __shfl_xor(value, distance, LANES);
#else
    return __shfl_xor_sync(0xffffffff, value, distance, LANES);
#endif
}

struct larger {
    template <typename T>
    LF_DEVICE T operator()(T a, T b) const {
        return a > b ? a : b;
    }
};
struct smaller {
    template <typename T>
    LF_DEVICE T operator()(T a, T b) const {
        return a < b ? a : b;
    }
};
struct summed {
    template <typename T>
    LF_DEVICE T operator()(T a, T b) const {
        return a + b;
    }
};

// Every lane of a run of WIDTH gets the same bits.
template <int WIDTH = LANES, typename T, typename Join>
LF_DEVICE T across_lanes(T value, Join join) {
    LF_UNROLL
    for (int distance = WIDTH / 2; distance > 0; distance /= 2) {
        value = join(value, exchange(value, distance));
    }
    return value;
}

template <int THREADS, typename T, typename Join>
LF_DEVICE T across_block(T value, Join join) {
    __shared__ T of_waves[THREADS / LANES];
    value = across_lanes(value, join);
    __syncthreads();
    if (lane() == 0) {
        of_waves[wave()] = value;
    }
    __syncthreads();
    value = of_waves[0];
    LF_UNROLL
    for (int i = 1; i < THREADS / LANES; i++) {
        value = join(value, of_waves[i]);
    }
    return value;
}

// Reads words from an address that is a multiple of ALIGN.
template <int ALIGN, int COUNT>
LF_DEVICE void load_words(uint32_t (&words)[COUNT], const char * from) {
#if defined(GGML_USE_HIP)
    // AMD GPUs read wide at any address.
    __builtin_memcpy(words, from, sizeof(words));
#else
    LF_UNROLL
    for (int i = 0; i < COUNT; i++) {
        if constexpr (ALIGN % 16 == 0 && COUNT % 4 == 0) {
            const uint4 four = reinterpret_cast<const uint4 *>(from)[i / 4];
            words[i]         = i % 4 == 0 ? four.x : i % 4 == 1 ? four.y : i % 4 == 2 ? four.z : four.w;
        } else if constexpr (ALIGN % 4 == 0) {
            words[i] = reinterpret_cast<const uint32_t *>(from)[i];
        } else if constexpr (ALIGN % 2 == 0) {
            const uint16_t * pair = reinterpret_cast<const uint16_t *>(from) + 2 * i;
            words[i]              = pair[0] | uint32_t(pair[1]) << 16;
        } else {
            const uint8_t * four = reinterpret_cast<const uint8_t *>(from) + 4 * i;
            words[i]             = four[0] | four[1] << 8 | four[2] << 16 | uint32_t(four[3]) << 24;
        }
    }
#endif
}

// Each byte of `places`, 0 to 7, picks a byte of `low` and `high`.
LF_DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t places) {
#if defined(GGML_USE_HIP)
    return __builtin_amdgcn_perm(high, low, places);
#else
    return __byte_perm(low, high, __byte_perm(places | places >> 4, 0, 0x20));
#endif
}

LF_DEVICE int signed_byte(uint32_t word, int place) { return int8_t(word >> 8 * place); }

// The values are within ±127. A NaN gives some byte.
LF_DEVICE uint32_t to_int8(float a, float b, float c, float d) {
    const auto byte = [](float value) { return uint32_t(int(rintf(value))) & 0xff; };
    return byte(a) | byte(b) << 8 | byte(c) << 16 | byte(d) << 24;
}

LF_DEVICE uint32_t to_f16(float a, float b) { return bits_as<uint32_t>(__floats2half2_rn(a, b)); }
LF_DEVICE float    from_f16(uint32_t low_bits) { return __half2float(__ushort_as_half(uint16_t(low_bits))); }
LF_DEVICE float    load_f16(const char * from) { return from_f16(*reinterpret_cast<const uint16_t *>(from)); }

// To OCP e4m3. The values are within ±448: past that AMD gives NaN, and NVIDIA 448.
LF_DEVICE uint32_t to_fp8(float a, float b, float c, float d) {
#if defined(LF_GFX12)
    return __builtin_amdgcn_cvt_pk_fp8_f32(c, d, __builtin_amdgcn_cvt_pk_fp8_f32(a, b, 0, false), true);
#elif LF_SM >= 890
    return ptx::cvt_e4m3x2(b, a) | uint32_t(ptx::cvt_e4m3x2(d, c)) << 16;
#else
    unsupported(a, b, c, d);
    return 0;
#endif
}

LF_DEVICE uint8_t to_fp8(float value) { return to_fp8(value, 0, 0, 0); }

// e4m3 is f16 with a shorter exponent, whose bias is 8 less.
LF_DEVICE float from_fp8(uint8_t code) { return 256 * from_f16((code & 0x80) << 8 | (code & 0x7f) << 7); }

// The bits of |value|. They order as the magnitudes do, with infinity and NaN on top.
LF_DEVICE uint32_t magnitude(float value) { return bits_as<uint32_t>(value) & 0x7fffffff; }
LF_DEVICE bool     is_finite(uint32_t magnitude) { return magnitude < 0x7f800000; }

// 1 / peak, or 0 for one that is not finite or next to nothing.
LF_DEVICE float inverse_of(uint32_t peak) {
    return is_finite(peak) && bits_as<float>(peak) > 1e-35f ? 1 / bits_as<float>(peak) : 0;
}

// A result under 2^-126 may be 0.
LF_DEVICE float quick_exp2(float exponent) {
#if defined(LF_GFX12)
    return __builtin_amdgcn_exp2f(exponent);
#else
    return exp2f(exponent);
#endif
}

LF_DEVICE float power_of_two(int exponent) { return bits_as<float>(uint32_t(exponent + 127) << 23); }

// The least e, within ±`bound`, for which peak / 2^e is at most 448.
LF_DEVICE int fp8_exponent(uint32_t peak, int bound) {
    const int exponent = int((peak + 0x1fffff) >> 23) - 127 - 8;
    return larger{}(-bound, smaller{}(exponent, bound));
}

} // namespace ggml_lf::gpu
