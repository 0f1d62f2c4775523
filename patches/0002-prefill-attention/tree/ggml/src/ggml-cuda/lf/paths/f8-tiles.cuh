// F8's first pass: 64 cells of a q8_0 cache become a tile in the matrix instructions' own order, once for all queries.
//
// K stays int8, under one scale for each cell: as fast as fp8, and its error does not grow with a channel's size.
// V becomes fp8, as the weights do.
#pragma once

#include "../attention.cuh"

namespace ggml_lf::gpu {

constexpr int CELLS        = 64;
constexpr int TILE_THREADS = 256;

template <int SIZE>
struct alignas(16) packed_tile {
    uint4 keys[CELLS / SIDE][SIZE / 32][LANES];
    uint4 values[SIZE / SIDE][CELLS / 32][LANES];
    float key_scales[CELLS];
    int   value_exponent;
};

LF_DEVICE const char * block_of(const char * cell, int dimension) { return cell + dimension / 32 * sizeof(block_q8_0); }
LF_DEVICE const char * code_of(const char * cell, int dimension) { return block_of(cell, dimension) + offsetof(block_q8_0, qs) + dimension % 32; }

template <int SIZE>
LF_DEVICE float largest_scale(const char * cell) {
    float largest = 0;
    LF_UNROLL
    for (int dimension = 0; dimension < SIZE; dimension += 32) {
        largest = fmaxf(largest, fabsf(load_f16(block_of(cell, dimension))));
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
    constexpr int WAVES = TILE_THREADS / LANES;
    __shared__ int   rows[CELLS];
    __shared__ float key_factors[CELLS];
    packed_tile<SIZE> & tile = tiles[size_t(blockIdx.y) * gridDim.x + blockIdx.x];
    const plane         in   = call.plane_at(first_plane + blockIdx.y);

    float value_scale = 0;
    if (const int cell = threadIdx.x; cell < CELLS) {
        int row[1];
        call.cells(row, in, blockIdx.x * CELLS + cell);
        const float key_scale = largest_scale<SIZE>(call.cell(call.k, in, row[0]));
        rows[cell]            = row[0];
        key_factors[cell]     = key_scale == 0 ? 0 : 1 / key_scale;
        tile.key_scales[cell] = key_scale;
        value_scale           = largest_scale<SIZE>(call.cell(call.v, in, row[0]));
    }
    const int   exponent = fp8_exponent(magnitude(128 * across_block<TILE_THREADS>(value_scale, larger{})), 24);
    const float up       = power_of_two(-exponent);
    if (threadIdx.x == 0) {
        tile.value_exponent = exponent;
    }

    for (int i = wave(); i < CELLS / SIDE * SIZE / 32; i += WAVES) {
        const int cells = i / (SIZE / 32), step = i % (SIZE / 32);
        tile.keys[cells][step][lane()] = item_operand([&](int row, int depth) {
            const int    cell = cells * SIDE + row, dimension = step * 32 + depth;
            const char * key  = call.cell(call.k, in, rows[cell]);
            uint32_t codes[1];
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
                const char * cell = call.cell(call.v, in, rows[step * 32 + depth + place]);
                return up * load_f16(block_of(cell, dimension)) * int8_t(*code_of(cell, dimension));
            };
            return to_fp8(value(0), value(1), value(2), value(3));
        });
    }
}

} // namespace ggml_lf::gpu
