// F8's first pass: 64 cells of a q8_0 cache become a tile in the matrix instructions' own order, once for all queries.
//
// K stays int8, under one scale for each cell: as fast as fp8, and its error does not grow with a channel's size.
// V becomes fp8, under a power of two for each cell. No scale is shared, since the cells may be different clients'.
//
//   keys     [16 cells][32 dimensions][lane]   each lane's 16 bytes are its operand of one product in matrix.cuh
//   values   [16 dimensions][32 cells][lane]
#pragma once

#include "../attention.cuh"

namespace ggml_lf::gpu {

constexpr int CELLS        = 64;
constexpr int TILE_THREADS = 256;

template <int SIZE>
struct alignas(16) packed_tile {
    uint4 keys[CELLS / SIDE][SIZE / 32][LANES];
    uint4 values[SIZE / SIDE][CELLS / 32][LANES];
    // NaN for a cell whose K or V is not finite.
    float key_scales[CELLS];
    // A cell's values are stored times its factor, which is 2^-exponent.
    float value_exponents[CELLS];
    float value_factors[CELLS];
};

LF_DEVICE const char * block_of(const char * cell, int dimension) { return cell + dimension / 32 * sizeof(block_q8_0); }
LF_DEVICE const char * code_of(const char * cell, int dimension) {
    return block_of(cell, dimension) + offsetof(block_q8_0, qs) + dimension % 32;
}

// As a `magnitude`, so that a NaN is not lost.
template <int SIZE>
LF_DEVICE uint32_t largest_scale(const char * cell) {
    uint32_t largest = 0;
    LF_UNROLL
    for (int dimension = 0; dimension < SIZE; dimension += 32) {
        largest = larger{}(largest, magnitude(load_f16(block_of(cell, dimension))));
    }
    return largest;
}

// The four words of an 8-bit operand, from a function of a quad's row and depth.
template <typename Word>
LF_DEVICE uint4 item_operand(Word word) {
    const quad_at a = item_quad(0), b = item_quad(1);
    return { word(a.row, a.depth), word(b.row, b.depth), word(a.row, SIDE + a.depth), word(b.row, SIDE + b.depth) };
}

// A block for each tile (x) of each plane (y).
template <int SIZE>
__global__ void __launch_bounds__(TILE_THREADS) pack_tiles(attention call, int first_plane, packed_tile<SIZE> * tiles) {
    constexpr int    WAVES = TILE_THREADS / LANES;
    __shared__ int   rows[CELLS];
    __shared__ float key_factors[CELLS];
    // 0 for a cell that is not finite.
    __shared__ float    value_factors[CELLS];
    packed_tile<SIZE> & tile = tiles[size_t(blockIdx.y) * gridDim.x + blockIdx.x];
    const plane         in   = call.plane_at(first_plane + blockIdx.y);

    if (const int cell = threadIdx.x; cell < CELLS) {
        int row[1];
        call.cells(row, in, blockIdx.x * CELLS + cell);
        const uint32_t key         = largest_scale<SIZE>(call.cell(call.k, in, row[0]));
        const uint32_t value       = largest_scale<SIZE>(call.cell(call.v, in, row[0]));
        const bool     is_sound    = is_finite(key) && is_finite(value);
        const int      exponent    = is_sound ? fp8_exponent(magnitude(128 * bits_as<float>(value)), 24) : 0;
        rows[cell]                 = row[0];
        key_factors[cell]          = key == 0 ? 0 : 1 / bits_as<float>(key);
        value_factors[cell]        = is_sound ? power_of_two(-exponent) : 0;
        tile.key_scales[cell]      = is_sound ? bits_as<float>(key) : NAN;
        tile.value_exponents[cell] = exponent;
        tile.value_factors[cell]   = power_of_two(-exponent);
    }
    __syncthreads();

    for (int i = wave(); i < CELLS / SIDE * SIZE / 32; i += WAVES) {
        const int cells = i / (SIZE / 32), step = i % (SIZE / 32);
        tile.keys[cells][step][lane()] = item_operand([&](int row, int depth) {
            const int    cell = cells * SIDE + row, dimension = step * 32 + depth;
            const char * key = call.cell(call.k, in, rows[cell]);
            uint32_t     codes[1];
            load_words<2>(codes, code_of(key, dimension));
            const float factor = load_f16(block_of(key, dimension)) * key_factors[cell];
            const auto  value  = [&](int place) { return factor * signed_byte(codes[0], place); };
            return to_int8(value(0), value(1), value(2), value(3));
        });
    }
    for (int i = wave(); i < SIZE / SIDE * CELLS / 32; i += WAVES) {
        const int dimensions = i / (CELLS / 32), step = i % (CELLS / 32);
        tile.values[dimensions][step][lane()] = item_operand([&](int row, int depth) {
            const int  dimension = dimensions * SIDE + row;
            const auto value     = [&](int place) {
                const int    cell = step * 32 + depth + place;
                const char * from = call.cell(call.v, in, rows[cell]);
                const float  scaled =
                        value_factors[cell] * load_f16(block_of(from, dimension)) * int8_t(*code_of(from, dimension));
                return value_factors[cell] == 0 ? 0 : scaled;
            };
            return to_fp8(value(0), value(1), value(2), value(3));
        });
    }
}

} // namespace ggml_lf::gpu
