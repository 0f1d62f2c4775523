// The instructions that the kernels use, as their makers describe them.
//
// gfx12's layouts are those that AMD's Matrix Instruction Calculator prints for RDNA4 in wave32. NVIDIA's are those of
// the PTX manual, under "Matrix Fragments for mma.m16n8k16" and "mma.m16n8k32". base_kernels.cpp checks both against
// the base's.
#pragma once

#include "machine.h"
#include "wave.h"

#include <array>
#include <cmath>
#include <immintrin.h>

struct alignas(8) uint2 {
    uint32_t x, y;
};
struct uint3 {
    uint32_t x, y, z;
};
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};
struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};

namespace shim {

// The planted wrong kernel: conversions and dot products lose a sign.
inline const long & is_wrong = value("wrong");

inline uint8_t encode_e4m3(float number, bool saturates) {
    const float size = std::fabs(number);
    uint32_t    bits;
    memcpy(&bits, &size, 4);
    const uint32_t code = size < 0x1p-6f ? uint32_t(std::nearbyint(size * 512))
                                         : ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (120 << 3);
    const uint8_t  sign = std::signbit(number) && !is_wrong ? 0x80 : 0;
    return sign | (code <= 0x7e ? code : saturates && !std::isnan(number) ? 0x7e : 0x7f);
}

inline const std::array<float, 256> E4M3 = [] {
    std::array<float, 256> numbers;
    for (int code = 0; code < 256; code++) {
        const int   exponent = code >> 3 & 15, fraction = code & 7;
        const float size = (code & 0x7f) == 0x7f ? NAN
                           : exponent            ? std::ldexp(8 + fraction, exponent - 10)
                                                 : std::ldexp(fraction, -9);
        numbers[code]    = code & 0x80 ? -size : size;
    }
    return numbers;
}();

struct f16 {
    using bits = uint16_t;
    static float read(bits code) { return _cvtsh_ss(code); }
};
struct e4m3 {
    using bits = uint8_t;
    static float read(bits code) { return E4M3[code]; }
};
struct s8 {
    using bits = int8_t;
    static int read(bits code) { return is_wrong ? std::abs(code) : code; }
};

struct cell {
    int row, column;
};

// D = A B + C, for 16 rows. A Layout gives the cell of each element of a lane's A, B and C.
template <typename Layout, typename Type, typename A, typename B, typename C>
C multiply_add(const A & a, const B & b, const C & c) {
    using bits         = typename Type::bits;
    using sum          = decltype(Type::read(0));
    constexpr int IN_A = sizeof(A) / sizeof(bits), IN_B = sizeof(B) / sizeof(bits), IN_C = sizeof(C) / sizeof(sum);
    constexpr int DEPTH = IN_A * WAVE / 16, COLUMNS = IN_C * WAVE / 16;
    struct given {
        bits a[IN_A], b[IN_B];
        sum  c[IN_C];
    } own;
    struct taken {
        sum d[IN_C];
    };
    memcpy(own.a, &a, sizeof(a));
    memcpy(own.b, &b, sizeof(b));
    memcpy(own.c, &c, sizeof(c));
    const taken result = together<taken>(own, [](const given * in, taken * out) {
        sum left[16][DEPTH], right[DEPTH][COLUMNS], product[16][COLUMNS] = {};
        for (int lane = 0; lane < WAVE; lane++) {
            for (int i = 0; i < IN_A; i++) {
                const cell at           = Layout::a(lane, i, sizeof(bits));
                left[at.row][at.column] = Type::read(in[lane].a[i]);
            }
            for (int i = 0; i < IN_B; i++) {
                const cell at            = Layout::b(lane, i, sizeof(bits));
                right[at.row][at.column] = Type::read(in[lane].b[i]);
            }
        }
        for (int row = 0; row < 16; row++) {
            for (int step = 0; step < DEPTH; step++) {
                for (int column = 0; column < COLUMNS; column++) {
                    product[row][column] += left[row][step] * right[step][column];
                }
            }
        }
        for (int lane = 0; lane < WAVE; lane++) {
            for (int i = 0; i < IN_C; i++) {
                const cell at  = Layout::c(lane, i);
                out[lane].d[i] = in[lane].c[i] + product[at.row][at.column];
            }
        }
    });
    C           d;
    memcpy(&d, &result, sizeof(d));
    return d;
}

struct wmma_layout {
    static cell a(int lane, int i, int bytes) {
        return { lane % 16, bytes == 1 ? lane / 16 * 8 + i : i / 4 * 8 + lane / 16 * 4 + i % 4 };
    }
    static cell b(int lane, int i, int bytes) { return { a(lane, i, bytes).column, lane % 16 }; }
    static cell c(int lane, int i) { return { lane / 16 * 8 + i, lane % 16 }; }
};

struct mma_layout {
    static cell a(int lane, int i, int bytes) {
        const int each = 4 / bytes, word = i / each;
        return { lane / 4 + word % 2 * 8, (word / 2 * 4 + lane % 4) * each + i % each };
    }
    static cell b(int lane, int i, int bytes) {
        const int each = 4 / bytes;
        return { (i / each * 4 + lane % 4) * each + i % each, lane / 4 };
    }
    static cell c(int lane, int i) { return { lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2 }; }
};

inline uint32_t byte_of(uint32_t low, uint32_t high, uint32_t place) {
    return (uint64_t(high) << 32 | low) >> 8 * place & 0xff;
}

} // namespace shim

#if defined(GGML_USE_HIP)

template <typename T>
T __shfl_xor(T value, int distance, int) {
    return shim::shuffle_xor(value, distance);
}

inline float __builtin_amdgcn_exp2f(float exponent) { return exponent < -126 ? 0 : std::exp2(exponent); }

// A place above 7 gives a constant, which no kernel asks for.
inline uint32_t __builtin_amdgcn_perm(uint32_t high, uint32_t low, uint32_t places) {
    uint32_t word = 0;
    for (int i = 0; i < 4; i++) {
        const uint32_t place = places >> 8 * i & 0xff;
        word |= (place < 8 ? shim::byte_of(low, high, place) : 0xff) << 8 * i;
    }
    return word;
}

inline uint32_t __builtin_amdgcn_cvt_pk_fp8_f32(float first, float second, uint32_t old, bool to_upper_half) {
    const uint32_t pair = shim::encode_e4m3(first, false) | shim::encode_e4m3(second, false) << 8;
    return to_upper_half ? (old & 0xffff) | pair << 16 : (old & 0xffff0000) | pair;
}

template <typename V, typename C>
C __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(V a, V b, C c) {
    return shim::multiply_add<shim::wmma_layout, shim::f16>(a, b, c);
}

template <typename V, typename C>
C __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12(V a, V b, C c) {
    return shim::multiply_add<shim::wmma_layout, shim::e4m3>(a, b, c);
}

template <typename V, typename C>
C __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(bool a_is_signed, V a, bool b_is_signed, V b, C c, bool) {
    return a_is_signed && b_is_signed ? shim::multiply_add<shim::wmma_layout, shim::s8>(a, b, c) : C{};
}

#define SHIM_HINTED_LOAD(from) __builtin_nontemporal_load(from)
#define SHIM_HINTED_STORE(to, value) __builtin_nontemporal_store(value, to)

#else

template <typename T>
T __shfl_xor_sync(unsigned, T value, int distance, int) {
    return shim::shuffle_xor(value, distance);
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t places) {
    uint32_t word = 0;
    for (int i = 0; i < 4; i++) {
        word |= shim::byte_of(low, high, places >> 4 * i & 7) << 8 * i;
    }
    return word;
}

namespace ggml_lf::gpu::ptx {

inline uint16_t cvt_e4m3x2(float high, float low) {
    return shim::encode_e4m3(high, true) << 8 | shim::encode_e4m3(low, true);
}

// The fp8 mma of sm_89 keeps 13 bits of a sum's fraction, and drops the rest.
inline float shortened(float sum) {
    int         exponent;
    const float fraction = std::frexp(sum, &exponent);
    return std::ldexp(std::trunc(fraction * 0x1p14f), exponent - 14);
}

template <typename Type, typename Sum>
void mma(Sum & d0, Sum & d1, Sum & d2, Sum & d3, uint4 a, uint2 b) {
    auto d = shim::multiply_add<shim::mma_layout, Type>(a, b, std::array<Sum, 4>{ d0, d1, d2, d3 });
    if constexpr (std::is_same_v<Type, shim::e4m3>) {
        std::transform(d.begin(), d.end(), d.begin(), shortened);
    }
    d0 = d[0], d1 = d[1], d2 = d[2], d3 = d[3];
}

constexpr auto mma_f16  = mma<shim::f16, float>;
constexpr auto mma_e4m3 = mma<shim::e4m3, float>;
constexpr auto mma_s8   = mma<shim::s8, int>;

} // namespace ggml_lf::gpu::ptx

#define SHIM_HINTED_LOAD(from) __ldcs(from)
#define SHIM_HINTED_STORE(to, value) __stcs(to, value)

#endif

inline float SHIM_HINTED_LOAD(const float * from) {
    static long & count = shim::value("hinted loads");
    count++;
    return *from;
}

inline void SHIM_HINTED_STORE(float * to, float value) {
    static long & count = shim::value("hinted stores");
    count++;
    *to = shim::is_wrong ? std::nextafter(value, 0.0f) : value;
}
