// The scheduler's adapter: reads the base's options, slots and tasks into the scheduler's terms.
#pragma once

#include "ggml-lf-next-turns.h"
#include "ggml-lf-states.h"

namespace ggml_lf {

using adapter_list = std::vector<common_adapter_lora_info>;

// Whose cells a request may take, and how many.
struct request_scope {
    key    owner    = {};
    key    scope    = {};
    size_t reusable = 0;
};

struct queued_task {
    server_task   task;
    request_scope scope;
};

// What the base does not keep of a slot.
struct slot_notes {
    // The task that the scheduler last launched in it; -1 after any other.
    int           task = -1;
    request_scope scope;
    size_t        shareable   = SIZE_MAX;
    bool          is_storable = false;
    bool          is_swapped  = false;
    // Whether the scheduler has cut it to where its prompt goes on.
    bool has_started = false;
    // Whether it is about to get a file's state, whose adapters are known only afterwards.
    bool is_restored = false;
    // Where its last two chunks were cut.
    int32_t cuts[2] = { -1, -1 };
};

inline key scope_of(const key & owner, const adapter_list & adapters, bool are_applied = true) {
    std::vector<float> scales;
    for (const auto & adapter : adapters) {
        scales.push_back(are_applied ? adapter.scale : 0.0f);
    }
    return key_of({ owner.bytes, sizeof(owner.bytes) }, bytes_of(scales));
}

// An activated LoRA applies from its invocation on, so the cells before that are those of no adapter.
inline request_scope scope_of(const key & owner, const server_task & task, const adapter_list & adapters) {
    const bool is_activated = lora_all_alora(adapters);
    size_t     reusable     = is_completion(task) && task.params.cache_prompt ? task.tokens.size() : 0;
    if (is_activated && reusable > 0) {
        const llama_adapter_lora * adapter    = adapters[lora_get_enabled_ids(adapters)[0]].ptr;
        const llama_token *        invocation = llama_adapter_get_alora_invocation_tokens(adapter);
        const llama_token *        first      = &task.tokens[0];
        const size_t               found      = std::search(first, first + reusable, invocation,
                                                        invocation + llama_adapter_get_alora_n_invocation_tokens(adapter)) -
                             first;
        reusable = found < reusable ? std::max<size_t>(found, 1) - 1 : reusable;
    }
    return { owner, scope_of(owner, adapters, !is_activated), reusable };
}

// Holds the lists that a snapshot points into.
class snapshot_lists {
public:
    std::vector<ggml_lf_sched_slot>    slots;
    std::vector<ggml_lf_sched_request> queue;

    ggml_lf_sched_request describe(const server_task & task, const request_scope & scope, const server_slot & any_slot,
            size_t n_slots, int32_t n_predict) {
        const bool            can_shift = llama_memory_can_shift(llama_get_memory(any_slot.ctx_tgt)) && !any_slot.mctx;
        ggml_lf_sched_request request   = {};
        request.id                      = task.id;
        request.scope                   = scope.scope;
        request.tokens                  = tokens_of(task.tokens);
        request.reusable                = scope.reusable;
        request.reply                   = !is_completion(task) ? 0 : n_predict < 0 ? SIZE_MAX : n_predict;
        request.slot                    = task.id_slot == -1 ? -1 : task.id_slot % n_slots;
        request.choices                 = 1 + task.child_tasks.size();
        request.is_text                 = is_completion(task);
        request.shifts_cells            = can_shift && task.params.n_cache_reuse > 0;
        request.is_guess                = is_guess(&task);
        return request;
    }

    void add(const server_slot & slot, const slot_notes & notes, std::vector<server_slot> & all) {
        ggml_lf_sched_slot & info = slots.emplace_back();
        info.phase                = phase_of(slot);
        if (slot.is_processing()) {
            const auto can_batch = [&](server_slot & other) {
                return other.is_processing() && slot.can_batch_with(other);
            };
            info.request         = describe(*slot.task, notes.scope, slot, all.size(), slot.n_remaining());
            info.request.choices = 1;
            info.request.group   = std::find_if(all.begin(), all.end(), can_batch) - all.begin();
        }
        std::vector<size_t> & lengths = checkpoints.emplace_back();
        for (const auto & checkpoint : slot.prompt.checkpoints) {
            lengths.push_back(checkpoint_in(checkpoint).n_tokens);
        }
        info.tokens           = tokens_of(slot.prompt.tokens);
        info.scope            = notes.scope.scope;
        info.shareable        = notes.shareable;
        info.is_storable      = notes.is_storable;
        info.earliest         = slot.prompt.tokens.size();
        info.checkpoints      = lengths.data();
        info.checkpoint_count = lengths.size();
        info.generated        = slot.stats.n_gen;
        info.rows             = 1 + slot.spec_draft.size();
    }

    // Adds what only the memory tells, which cannot be read while a batch runs. `window` is 0 unless a sliding window
    // is all that keeps the state from being cut back.
    void add_memory_of(const server_slot & slot, int32_t window, bool needs_checkpoints) {
        ggml_lf_sched_slot &  info   = slots[slot.id];
        const server_tokens & tokens = slot.prompt.tokens;
        if (tokens.empty()) {
            return;
        }
        const llama_memory_t memory = llama_get_memory(slot.ctx_tgt);
        const llama_pos      next   = tokens.pos_next();
        if (window > 0) {
            // An image may have more tokens than positions.
            const llama_pos first = llama_memory_seq_pos_min(memory, slot.id);
            info.earliest = first == 0 ? 0 : std::min(tokens.size(), first + window - 1 + (tokens.size() - next));
        }
        // After an error the base may leave a slot with tokens that it never computed.
        if (!slot.is_processing() && tokens[tokens.size() - 1] != LLAMA_TOKEN_NULL) {
            const llama_pos computed = llama_memory_seq_pos_max(memory, slot.id) + 1;
            info.shareable           = computed < next || (computed > next && needs_checkpoints) ? 0 : info.shareable;
        }
    }

    // A prompt is copied only if it has images or sounds, whose cells then get numbers that follow their content.
    ggml_lf_sched_tokens tokens_of(const server_tokens & tokens) {
        const llama_token * data = tokens.empty() ? nullptr : &tokens[0];
        llama_tokens *      copy = nullptr;
        for_each_medium(tokens, [&](const mtmd_input_chunk * chunk, size_t first) {
            copy               = copy ? copy : &copies.emplace_back(data, data + tokens.size());
            const size_t count = mtmd_input_chunk_get_n_tokens(chunk);
            const key    hash =
                    key_of(bytes_of(std::string(mtmd_input_chunk_get_id(chunk))), bytes_of(std::to_string(count)));
            uint32_t words[sizeof(hash.bytes) / 4];
            memcpy(words, hash.bytes, sizeof(words));
            for (size_t cell = 0; cell < count; cell++) {
                (*copy)[first + cell] = ggml_lf_sched_media_token(words[cell % std::size(words)], cell == 0);
            }
        });
        return { copy ? copy->data() : data, tokens.size() };
    }

private:
    static ggml_lf_sched_phase phase_of(const server_slot & slot) {
        switch (slot.state) {
            case SLOT_STATE_IDLE:
                return GGML_LF_SCHED_PHASE_IDLE;
            case SLOT_STATE_WAIT_OTHER:
                return GGML_LF_SCHED_PHASE_FOLLOWING;
            case SLOT_STATE_STARTED:
                return GGML_LF_SCHED_PHASE_STARTING;
            case SLOT_STATE_PROCESSING_PROMPT:
                return GGML_LF_SCHED_PHASE_READING;
            default:
                return GGML_LF_SCHED_PHASE_GENERATING;
        }
    }

    std::list<llama_tokens>        copies;
    std::list<std::vector<size_t>> checkpoints;
};

} // namespace ggml_lf
