// Patch 0030: keeps the cells that a sliding window needs while a batch of several ubatches is placed in the cache.
//
// The base places all the ubatches on trial, undoes that, and then places and computes them one by one. A ubatch may
// take any cell that the ubatches before it have pushed out of its window.
#pragma once

#include "ggml-lf/whole-windows.h"
#include "llama-batch.h"
#include "llama-kv-cells.h"

#include <algorithm>
#include <map>
#include <vector>

namespace ggml_lf {

// Lives for as long as the trial.
class window_keeper {
public:
    window_keeper(const std::vector<llama_ubatch> & ubatches, uint32_t n_swa, uint32_t n_cells)
        : is_active(n_swa > 0 && ubatches.size() > 1 && ggml_lf_windows_guard_batch()) {
        if (is_active) {
            find_drafts(ubatches, std::min(LONGEST_DRAFT, n_cells - std::min(n_swa, n_cells)));
            current = this;
        }
    }

    window_keeper(const window_keeper &) = delete;

    ~window_keeper() { current = nullptr; }

    // The last position that the sequence is sure to keep. A rejected draft needs the window that follows it again.
    static llama_pos last_certain(llama_seq_id seq, llama_pos last) {
        return current && current->draft_starts.count(seq) ? std::min(last, current->draft_starts.at(seq)) : last;
    }

    // A ubatch that takes a sequence's cell also purges all its older cells. The base undoes only the taking, so the
    // earlier ubatches would be computed without the purged cells. This adds them to the record of what to undo.
    template <typename UndoRecord>
    void add_purged_cells(UndoRecord & undo, const std::vector<llama_kv_cells> & streams) const {
        for (size_t stream = 0; is_active && stream < undo.sinfo.n_stream(); stream++) {
            const llama_kv_cells &  cells   = streams[undo.sinfo.strm[stream]];
            std::vector<uint32_t> & changed = undo.sinfo.idxs[stream];

            std::map<llama_seq_id, llama_pos> last_taken;
            for (const uint32_t cell : changed) {
                if (!cells.is_empty(cell)) {
                    llama_pos & last = last_taken[cells.seq_get(cell)];
                    last             = std::max(last, cells.pos_get(cell));
                }
            }
            for (const auto & [seq, last] : last_taken) {
                for (uint32_t cell = 0; cell < cells.size(); cell++) {
                    if (cells.pos_in(cell, 0, last) && cells.seq_has(cell, seq)) {
                        changed.push_back(cell);
                    }
                }
            }
            undo.v_cells[stream] = cells.cp(changed);
        }
    }

private:
    // A longer run of outputs is a text that is being scored, which is never taken back.
    static constexpr uint32_t LONGEST_DRAFT = 256;

    // A draft continues a sequence, and asks for the logits of all its rows. Its first row is always kept.
    void find_drafts(const std::vector<llama_ubatch> & ubatches, uint32_t most_rows) {
        std::map<llama_seq_id, uint32_t> n_rows;
        std::vector<llama_seq_id>        others;
        for (const llama_ubatch & ubatch : ubatches) {
            for (uint32_t row = 0; row < ubatch.n_tokens; row++) {
                const llama_seq_id seq = ubatch.seq_id[row][0];
                draft_starts.emplace(seq, ubatch.pos[row]);
                if (++n_rows[seq] > most_rows || !ubatch.output[row] || ubatch.pos[row] == 0) {
                    others.push_back(seq);
                }
            }
        }
        std::for_each(others.begin(), others.end(), [&](llama_seq_id seq) { draft_starts.erase(seq); });
    }

    // The base's search for a free cell takes no argument that could carry this.
    static inline thread_local const window_keeper * current = nullptr;

    const bool                        is_active;
    std::map<llama_seq_id, llama_pos> draft_starts;
};

} // namespace ggml_lf
