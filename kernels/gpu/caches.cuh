// The types of KV cache that band attention reads. To add one, write its reader and give it a row of the table.
#pragma once

#include "port.cuh"

namespace ggml_lf::gpu {

// A reader gives four neighbouring dimensions of a cell as f16. The cell's address is a multiple of its ALIGN.

struct f16_cache {
    static constexpr int ALIGN = 8;

    static LF_DEVICE uint2 read(const char * cell, int dimension) {
        return *reinterpret_cast<const uint2 *>(cell + 2 * dimension);
    }
};

// Blocks of an f16 scale and 32 signed bytes.
struct q8_0_cache {
    static constexpr int ALIGN = 2;

    static LF_DEVICE uint2 read(const char * cell, int dimension) {
        const char * block = cell + dimension / 32 * sizeof(block_q8_0);
        const float  scale = load_f16(block);
        uint32_t     codes[1];
        load_words<2>(codes, block + offsetof(block_q8_0, qs) + dimension % 32);
        const auto value = [&](int place) { return scale * signed_byte(codes[0], place); };
        return { to_f16(value(0), value(1)), to_f16(value(2), value(3)) };
    }
};

// clang-format off
#define LF_CACHE_TYPES(row)         \
    row(GGML_TYPE_F16,  f16_cache)  \
    row(GGML_TYPE_Q8_0, q8_0_cache)
// clang-format on

} // namespace ggml_lf::gpu
