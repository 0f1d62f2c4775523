// Patch 0013: two recurrent states for each cell and a replay, in place of a state for each draft token.
//
// A layer's state tensor has two planes: each cell's state after its last batch, and before it (the anchor). Its factor
// tensor has that batch's k, v, gate and beta, a row for each token but the last, and a final row of zeros. The base's
// rs_idx still says that a rollback is pending, and still picks the convolution snapshot.
#pragma once

#include "ggml-cpp.h"
#include "llama.h"

#include <map>
#include <vector>

class llama_memory_recurrent;
class llm_graph_input_rs;
struct llm_graph_context;

namespace ggml_lf {

class anchors {
public:
    // Call this first. The other calls do nothing unless it finds that the patch applies.
    void start(const llama_model & model, bool offload, uint32_t n_seq_max, uint32_t n_rs_seq);

    // The rows of a layer's state tensor; makes its factor tensor in `ctx`.
    uint32_t add_layer(ggml_context * ctx, int il, uint32_t n_cells, uint32_t stock_rows);

    // A rollback of `seq_id` leaves the first `n_kept` tokens of its last batch.
    void note_rollback(llama_seq_id seq_id, uint32_t n_kept);

    // Runs a pending replay at once, so that the state can be read or shared. A negative id means every sequence.
    void settle(llama_memory_recurrent & memory, llama_seq_id seq_id);

    bool is_on() const { return on; }

    // k, v, gate and beta: the size of each head's part, and the number of heads.
    int64_t factor_shapes[4][2] = {};

    bool                       on_cpu = true;
    std::vector<ggml_tensor *> factors;
    // For each sequence with a pending rollback, the tokens to replay.
    std::vector<uint32_t> n_replay;

private:
    void replay_now(llama_memory_recurrent & memory, int il, uint32_t cell, uint32_t n_tokens, uint32_t snapshot);

    bool     on          = false;
    uint32_t n_snapshots = 0;

    std::map<ggml_backend_dev_t, ggml_backend_ptr> backends;
};

// The states of the ubatch's sequences, with pending replays done; null if `states` has no anchors.
ggml_tensor * build_anchored_states(const llm_graph_context & graph, llm_graph_input_rs * inp, ggml_tensor * states);

// Stores the anchor and the factors of this batch. False if `states` has no anchors.
bool build_anchor_store(const llm_graph_context & graph, llm_graph_input_rs * inp, ggml_tensor * states, int il,
        ggml_tensor * before, ggml_tensor * k, ggml_tensor * v, ggml_tensor * gate, ggml_tensor * beta);

} // namespace ggml_lf
