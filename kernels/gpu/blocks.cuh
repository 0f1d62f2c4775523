// Reads any quantized row as slices of 32 weights in one form. The block layouts are those of ggml-common.h.
// To add a weight type, write its reader and give it a row of the table at the end.
#pragma once

#include "port.cuh"

namespace ggml_lf::gpu {

constexpr int SLICE = 32;

// Weight i is scales[i / 16] * code i - offset.
struct slice {
    uint32_t codes[SLICE / 4];
    float    scales[2];
    float    offset;
};

constexpr uint32_t EACH_BYTE = 0x01010101;

template <bool OFFSET, bool SCALES_DIFFER>
struct slice_traits {
    static constexpr bool has_offset    = OFFSET;
    static constexpr bool scales_differ = SCALES_DIFFER;
};

// Q4_K, and Q5_K with a fifth bit for each code.
template <typename Block, bool HAS_FIFTH_BIT>
struct k_quant : slice_traits<true, false> {
    static LF_DEVICE slice read(const char * row, int index) {
        const char * block = row + index / 8 * sizeof(Block);
        const int    part  = index % 8;
        uint32_t     head[4], fifth[8] = {};
        slice        out;
        load_words<16>(head, block);
        load_words<16>(out.codes, block + offsetof(Block, qs) + part / 2 * 32);
        if constexpr (HAS_FIFTH_BIT) {
            load_words<16>(fifth, block + offsetof(Block, qh));
        }
        LF_UNROLL
        for (int i = 0; i < 8; i++) {
            out.codes[i] = (out.codes[i] >> part % 2 * 4 & 15 * EACH_BYTE) | (fifth[i] >> part & EACH_BYTE) << 4;
        }
        // The last four scales and offsets keep their top two bits above those of the first four.
        const int      shift = part % 4 * 8;
        const uint32_t a = head[1] >> shift, b = head[2] >> shift, c = head[3] >> shift;
        out.scales[0] = out.scales[1] = from_f16(head[0]) * (part < 4 ? a & 63 : (c & 15) | (a >> 2 & 48));
        out.offset                    = from_f16(head[0] >> 16) * (part < 4 ? b & 63 : (c >> 4 & 15) | (b >> 2 & 48));
        return out;
    }
};

using q4_k = k_quant<block_q4_K, false>;
using q5_k = k_quant<block_q5_K, true>;

struct q6_k : slice_traits<false, true> {
    static LF_DEVICE slice read(const char * row, int index) {
        const char * block = row + index / 8 * sizeof(block_q6_K);
        const int    half = index % 8 / 4, part = index % 4;
        uint32_t     top[8];
        slice        out;
        load_words<2>(out.codes, block + offsetof(block_q6_K, ql) + 64 * half + part % 2 * 32);
        load_words<2>(top, block + offsetof(block_q6_K, qh) + 32 * half);
        LF_UNROLL
        for (int i = 0; i < 8; i++) {
            const uint32_t code = (out.codes[i] >> part / 2 * 4 & 15 * EACH_BYTE) | (top[i] >> 2 * part & 3 * EACH_BYTE)
                                                                                            << 4;
            // Less 32 in each byte, with no carry between them.
            out.codes[i] = (code + 96 * EACH_BYTE) ^ 128 * EACH_BYTE;
        }
        const uint32_t scales = reinterpret_cast<const uint16_t *>(block + offsetof(block_q6_K, scales))[index % 8];
        const float    scale  = load_f16(block + offsetof(block_q6_K, d));
        out.scales[0]         = scale * signed_byte(scales, 0);
        out.scales[1]         = scale * signed_byte(scales, 1);
        out.offset            = 0;
        return out;
    }
};

struct q8_0 : slice_traits<false, false> {
    static LF_DEVICE slice read(const char * row, int index) {
        const char * block = row + index * sizeof(block_q8_0);
        const float  scale = load_f16(block);
        slice        out   = { {}, { scale, scale }, 0 };
        load_words<2>(out.codes, block + offsetof(block_q8_0, qs));
        return out;
    }
};

// 32 nibbles, the low ones first, that pick from the 16 bytes of `table`.
template <int ALIGN>
LF_DEVICE slice looked_up(const char * nibbles, uint4 table, float scale) {
    uint32_t packed[4];
    load_words<ALIGN>(packed, nibbles);
    slice out = { {}, { scale, scale }, 0 };
    LF_UNROLL
    for (int i = 0; i < 8; i++) {
        const uint32_t codes = packed[i % 4] >> i / 4 * 4, places = codes & 7 * EACH_BYTE;
        const uint32_t which = 0x03020100 | (codes >> 1 & 4 * EACH_BYTE);
        out.codes[i] = pick_bytes(pick_bytes(table.x, table.y, places), pick_bytes(table.z, table.w, places), which);
    }
    return out;
}

// kvalues_iq4nl
LF_DEVICE uint4 iq4_table() { return { 0xbfad9881, 0xf6eaddcf, 0x26190d01, 0x71594535 }; }

struct iq4_nl : slice_traits<false, false> {
    static LF_DEVICE slice read(const char * row, int index) {
        const char * block = row + index * sizeof(block_iq4_nl);
        return looked_up<2>(block + offsetof(block_iq4_nl, qs), iq4_table(), load_f16(block));
    }
};

struct iq4_xs : slice_traits<false, false> {
    static LF_DEVICE slice read(const char * row, int index) {
        const char * block = row + index / 8 * sizeof(block_iq4_xs);
        const int    part  = index % 8;
        uint32_t     head[2];
        load_words<8>(head, block);
        const int scale = int((head[1] >> 4 * part & 15) | (head[0] >> (16 + 2 * part) & 3) << 4) - 32;
        return looked_up<8>(block + offsetof(block_iq4_xs, qs) + 16 * part, iq4_table(), from_f16(head[0]) * scale);
    }
};

struct mxfp4 : slice_traits<false, false> {
    static LF_DEVICE slice read(const char * row, int index) {
        const char *   block    = row + index * sizeof(block_mxfp4);
        const uint32_t exponent = uint8_t(*block);
        // The table holds twice each value, so the scale is 2^(exponent - 128).
        const float scale = bits_as<float>(exponent < 2 ? 0x00200000u << exponent : (exponent - 1) << 23);
        return looked_up<1>(
                block + offsetof(block_mxfp4, qs), { 0x03020100, 0x0c080604, 0xfdfeff00, 0xf4f8fafc }, scale);
    }
};

// The GEMM converts each of these straight from its blocks. The last column says when mmvk takes the type.
// clang-format off
#define LF_WEIGHT_TYPES(row)                                     \
    row(GGML_TYPE_Q4_K,   q4_k,   GGML_LF_GPU_NARROW_ALWAYS)     \
    row(GGML_TYPE_Q5_K,   q5_k,   GGML_LF_GPU_NARROW_ALWAYS)     \
    row(GGML_TYPE_Q6_K,   q6_k,   GGML_LF_GPU_NARROW_ALWAYS)     \
    row(GGML_TYPE_Q8_0,   q8_0,   GGML_LF_GPU_NARROW_NEVER)      \
    row(GGML_TYPE_IQ4_NL, iq4_nl, GGML_LF_GPU_NARROW_ON_REQUEST) \
    row(GGML_TYPE_IQ4_XS, iq4_xs, GGML_LF_GPU_NARROW_ON_REQUEST) \
    row(GGML_TYPE_MXFP4,  mxfp4,  GGML_LF_GPU_NARROW_ON_REQUEST)
// clang-format on

} // namespace ggml_lf::gpu
