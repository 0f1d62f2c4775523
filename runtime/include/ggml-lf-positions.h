// Tells the CPU's attention the position behind each column of a mask, so that it can sum them in one fixed order.
#pragma once

#include "ggml-lf.h"

#include <cstdint>

// A position, and then where in an image the cell lies.
inline uint64_t ggml_lf_position_key(int32_t position, int32_t y = 0, int32_t x = 0) {
    return (uint64_t) (uint32_t) position << 32 | (uint64_t) (uint16_t) y << 16 | (uint16_t) x;
}

// `rows` lists the cell of each column, or is null where a column is a cell. `cells_of` gives a sequence's cells.
template <typename Batch, typename CellsOf>
void ggml_lf_note_cache_positions(ggml_tensor * mask, const int32_t * rows, const Batch & batch, CellsOf cells_of) {
    uint64_t * keys  = ggml_lf_mask_positions(mask, batch.seq_id, batch.n_tokens);
    const bool is_2d = batch.is_pos_2d();
    for (int64_t slice = 0; keys && slice < mask->ne[3]; ++slice) {
        const auto & cells = cells_of(batch.seq_id[slice * (batch.n_tokens / mask->ne[3])][0]);
        for (int64_t column = 0, at = slice * mask->ne[0]; column < mask->ne[0]; ++column, ++at) {
            const int64_t cell = rows ? rows[at] : column;
            if (cell < 0 || cell >= cells.size() || cells.is_empty(cell)) {
                keys[at] = 0;
            } else if (is_2d) {
                keys[at] = ggml_lf_position_key(cells.pos_get(cell), cells.ext_get(cell).y, cells.ext_get(cell).x);
            } else {
                keys[at] = ggml_lf_position_key(cells.pos_get(cell));
            }
        }
    }
}

// For attention with no cache, whose columns are the batch's own tokens.
template <typename Batch>
void ggml_lf_note_batch_positions(ggml_tensor * mask, const Batch & batch) {
    uint64_t * keys = mask && mask->ne[3] == 1 ? ggml_lf_mask_positions(mask, batch.seq_id, batch.n_tokens) : nullptr;
    for (int64_t column = 0; keys && column < mask->ne[0]; ++column) {
        keys[column] = column < batch.n_tokens ? ggml_lf_position_key(batch.pos[column]) : 0;
    }
}
