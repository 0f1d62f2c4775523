// Patch 0024: writes finished prompts to the store while the server is idle, and starts new ones from it.
#pragma once

#include "ggml-lf-slots.h"
#include "ggml-lf/prompt-store.h"

#include <future>
#include <sstream>

namespace ggml_lf {

// The text tokens that a prompt starts with, and its adapters' scales.
struct stored_prompt {
    stored_prompt(const server_tokens & all, size_t count, const std::vector<common_adapter_lora_info> & adapters) {
        for (size_t i = 0; i < count && all[i] != LLAMA_TOKEN_NULL; i++) {
            tokens.push_back(all[i]);
        }
        for (const auto & adapter : adapters) {
            scales.push_back(adapter.scale);
        }
    }

    explicit stored_prompt(const server_prompt & prompt)
        : stored_prompt(prompt.tokens, prompt.tokens.size(), prompt.lora) {}

    ggml_lf_store_prompt view() const { return { tokens.data(), tokens.size(), scales.data(), scales.size() }; }

    uint64_t key() const {
        const ggml_lf_store_prompt prompt = view();
        return ggml_lf_store_key(&prompt);
    }

    llama_tokens       tokens;
    std::vector<float> scales;
};

// The options that change a state's numbers or its layout.
inline std::string options_behind_states(const common_params & params, bool has_draft_context) {
    std::ostringstream text;
    text << std::hexfloat;
    const auto add = [&](const auto &... values) { ((text << values << ' '), ...); };
    add(llama_commit(), llama_print_system_info(), params.cache_type_k, params.cache_type_v, params.flash_attn_type);
    add(params.rope_scaling_type, params.rope_freq_base, params.rope_freq_scale, params.yarn_ext_factor);
    add(params.yarn_attn_factor, params.yarn_beta_fast, params.yarn_beta_slow, params.yarn_orig_ctx);
    add(params.attention_type, params.kv_unified ? 1 : params.n_parallel, params.swa_full, params.no_extra_bufts);
    add(params.ctx_shift, params.n_cache_reuse, params.control_vector_layer_start, params.control_vector_layer_end);
    for (const auto & vector : params.control_vectors) {
        add(vector.strength);
    }
    for (const auto & item : params.kv_overrides) {
        switch (item.key[0] ? item.tag : -1) {
            case LLAMA_KV_OVERRIDE_TYPE_INT:
                add(item.key, item.val_i64);
                break;
            case LLAMA_KV_OVERRIDE_TYPE_FLOAT:
                add(item.key, item.val_f64);
                break;
            case LLAMA_KV_OVERRIDE_TYPE_BOOL:
                add(item.key, item.val_bool);
                break;
            case LLAMA_KV_OVERRIDE_TYPE_STR:
                add(item.key, item.val_str);
                break;
        }
    }
    if (has_draft_context) {
        add("draft", params.speculative.draft.cache_type_k, params.speculative.draft.cache_type_v);
    }
    for (size_t i = 0; !runs_on_cpu_alone(params) && i < ggml_backend_dev_count(); i++) {
        add(ggml_backend_dev_description(ggml_backend_dev_get(i)), params.n_gpu_layers, params.no_op_offload);
    }
    return text.str();
}

template <typename Server>
class prompt_store {
public:
    explicit prompt_store(Server & server) : server(server) {}

    void open() {
        const common_params &    params = server.params_base;
        std::vector<std::string> files  = files_of(params.model);
        if (params.speculative.has_dft()) {
            files.push_back(params.speculative.draft.mparams.path);
        }
        for (const auto & vector : params.control_vectors) {
            files.push_back(vector.fname);
        }
        std::vector<const char *> paths, adapters;
        std::for_each(files.begin(), files.end(), [&](const auto & file) { paths.push_back(file.c_str()); });
        for (const auto & adapter : params.lora_adapters) {
            adapters.push_back(adapter.path.c_str());
        }
        const std::string options  = options_behind_states(params, server.ctx_dft) + rope_factors();
        const bool        is_whole = server.ctx_tgt_seq_rm_type == COMMON_CONTEXT_SEQ_RM_TYPE_PART &&
                              llama_model_n_swa(server.model_tgt) == 0;
        const ggml_lf_store_owner owner = { options.c_str(), paths.data(), paths.size(), adapters.data(),
            adapters.size(), reinterpret_cast<const void *>(&llama_get_memory), !is_whole };
        is_open                         = llama_get_memory(server.ctx_tgt) && ggml_lf_store_open(&owner);
    }

    // Writes what is still unwritten, the prompts that are being served included.
    void close() {
        if (!is_open) {
            return;
        }
        for (const server_slot & slot : server.slots) {
            if (slot.is_processing() && slot.state != SLOT_STATE_STARTED) {
                note_finished(slot);
            }
        }
        do {
            if (writing.valid()) {
                writing.wait();
            }
        } while (start_write(true));
        unwritten.clear();
        is_open = false;
    }

    void note_finished(const server_slot & slot) {
        if (!is_open || !may_reuse_cells(*slot.task, slot.lora)) {
            return;
        }
        // Shifted cells are not those that reading gives. With the server's own option, the identity says so.
        if (slot.task->params.n_cache_reuse > 0 && server.params_base.n_cache_reuse == 0) {
            has_shifted_cells = true;
            ggml_lf_store_note_shifted_cells();
        }
        if (const stored_prompt prompt(slot.prompt); prompt.tokens.size() == slot.prompt.tokens.size()) {
            unwritten.insert(prompt.key());
            t_finished = ggml_time_us();
            has_news   = true;
        }
    }

    // A state is copied on this thread. A client that sends its next request at once is served first.
    void use_idle_time() {
        if (!is_open || !has_news) {
            return;
        }
        if (ggml_time_us() - t_finished >= QUIET_US && is_done(writing)) {
            has_news = start_write(false);
        }
        if (has_news && (!alarm.valid() || has_rung)) {
            has_rung = false;
            alarm    = std::async(std::launch::async, [this] {
                std::this_thread::sleep_for(std::chrono::microseconds(QUIET_US));
                server_task task(SERVER_TASK_TYPE_NEXT_RESPONSE);
                task.id  = server.queue_tasks.get_new_id();
                has_rung = true;
                server.queue_tasks.post(std::move(task));
            });
        }
    }

    void restore_new_prompts() {
        for (server_slot & slot : server.slots) {
            if (is_open && slot.state == SLOT_STATE_STARTED && may_reuse_cells(*slot.task, slot.lora) &&
                    std::exchange(last_looked_up[slot.id], slot.task->id + 1) != slot.task->id + 1) {
                // The last token is read in any case, for its logits.
                const stored_prompt        prompt(slot.task->tokens, slot.task->n_tokens() - 1, slot.lora);
                const ggml_lf_store_prompt view = prompt.view();
                ggml_lf_store_restore(&view, tokens_kept(slot, server.n_swa_reuse), room_for(slot), load, &slot);
            }
        }
    }

private:
    static constexpr int64_t QUIET_US = 200 * 1000;
    // The first is usually the end of the system prompt, and the last ones are where the next turn forks.
    static constexpr size_t LAST_CHECKPOINTS = 3;

    // A section of a mapped entry.
    struct bytes {
        ggml_lf_store_bytes section;

        const uint8_t * data() const { return section.data; }
        size_t          size() const { return section.size; }
    };

    static bool is_done(const std::future<void> & work) {
        return !work.valid() || work.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    }

    // Some models take other RoPE factors for a context that is longer than the one that they were first trained on.
    std::string rope_factors() const {
        char architecture[64] = {}, length[32] = {};
        llama_model_meta_val_str(server.model_tgt, "general.architecture", architecture, sizeof(architecture));
        const std::string key = std::string(architecture) + ".rope.scaling.original_context_length";
        llama_model_meta_val_str(server.model_tgt, key.c_str(), length, sizeof(length));
        return length[0] && llama_n_ctx_seq(server.ctx_tgt) > strtoul(length, nullptr, 10) ? "long" : "";
    }

    // The cells that no other request has, or will need for its prompt or its next step. A restored state shares no
    // cells, so there are none for it unless the whole prompt fits in them.
    size_t room_for(const server_slot & taker) const {
        const int32_t step = 1 + common_speculative_n_max(server.spec.get());
        int64_t       free = server.n_ctx;
        for (const server_slot & slot : server.slots) {
            if (&slot != &taker && server.params_base.kv_unified) {
                const int32_t length = slot.prompt.n_tokens();
                free -= slot.is_processing() ? std::max(length, slot.task->n_tokens()) + step : length;
            }
        }
        return free < taker.task->n_tokens() ? 0 : std::min<int64_t>(free, taker.n_ctx);
    }

    static bool load(void * to, const int32_t * tokens, const ggml_lf_store_state * states, size_t count) {
        server_slot & slot = *static_cast<server_slot *>(to);
        if (!load_state(slot, bytes{ states[0].sections[0] }, bytes{ states[0].sections[1] })) {
            return false;
        }
        const auto copy = [](const ggml_lf_store_bytes & from, auto & to) {
            to.assign(from.data, from.data + from.size);
        };
        std::vector<uint8_t> drafter;
        copy(states[0].sections[2], drafter);
        common_speculative_set_state(slot.spec, slot.id, drafter);
        slot.prompt.clear();
        slot.prompt.tokens.insert(llama_tokens(tokens, tokens + states[0].tokens));
        for (const ggml_lf_store_state * state = states + 1; state < states + count; state++) {
            auto checkpoint = std::make_shared<common_prompt_checkpoint>();
            checkpoint->update_pos(state->tokens, state->first_position, state->last_position);
            copy(state->sections[0], checkpoint->data_tgt);
            copy(state->sections[1], checkpoint->data_dft);
            copy(state->sections[2], checkpoint->data_spec);
            slot.prompt.checkpoints.push_back(std::move(checkpoint));
        }
        return true;
    }

    bool is_due(const server_prompt & prompt, bool is_exiting) {
        const stored_prompt        stored(prompt);
        const ggml_lf_store_prompt view = stored.view();
        return !has_shifted_cells && stored.tokens.size() == prompt.tokens.size() && unwritten.count(stored.key()) &&
               prompt.lora.size() == server.params_base.lora_adapters.size() &&
               ggml_lf_store_wants(&view, is_exiting) && unwritten.erase(stored.key());
    }

    // Starts to write one state, from a slot or from the prompt cache. Returns whether there was one.
    bool start_write(bool is_exiting) {
        for (const server_slot & slot : server.slots) {
            const llama_pos last = llama_memory_seq_pos_max(llama_get_memory(slot.ctx_tgt), slot.id);
            if (last + 1 == slot.prompt.n_tokens() && is_due(slot.prompt, is_exiting)) {
                std::vector<uint8_t> drafter;
                common_speculative_get_state(slot.spec, slot.id, drafter);
                write(slot.prompt, state_of(slot), std::move(drafter));
                return true;
            }
        }
        if (server.prompt_cache) {
            for (const auto & entry : server.prompt_cache->states) {
                if (is_due(entry.prompt, is_exiting)) {
                    write(entry.prompt, entry.data, {});
                    return true;
                }
            }
        }
        return false;
    }

    void write(const server_prompt & prompt, server_prompt_data data, std::vector<uint8_t> drafter) {
        auto checkpoints = prompt.checkpoints;
        while (checkpoints.size() > 1 + LAST_CHECKPOINTS) {
            checkpoints.erase(std::next(checkpoints.begin()));
        }
        writing = std::async(std::launch::async, [stored = stored_prompt(prompt), data = std::move(data),
                                                         drafter = std::move(drafter), checkpoints]() mutable {
            // The future keeps the captures until the next write, so the copy moves out of them.
            const server_prompt_data state = std::move(data);
            const auto of = [](const auto & buffer) { return ggml_lf_store_bytes{ buffer.data(), buffer.size() }; };
            std::vector<ggml_lf_store_state> states = { { 0, 0, 0, { of(state.main), of(state.drft), of(drafter) } } };
            for (const auto & it : checkpoints) {
                states.push_back({ (int32_t) it->n_tokens, it->pos_min, it->pos_max,
                        { of(it->data_tgt), of(it->data_dft), of(it->data_spec) } });
            }
            const ggml_lf_store_prompt view = stored.view();
            ggml_lf_store_write(&view, states.data(), states.size());
            checkpoints.clear();
        });
    }

    Server & server;
    bool     is_open           = false;
    bool     has_shifted_cells = false;
    bool     has_news          = false;
    int64_t  t_finished        = 0;
    // The keys of the finished prompts that may be stored. Each is written at most once.
    std::set<uint64_t> unwritten;
    // For each slot, one more than the id of the task that was last looked up.
    std::map<int, int> last_looked_up;
    std::atomic<bool>  has_rung{ false };
    std::future<void>  writing;
    // Wakes the idle server when it is time to write.
    std::future<void> alarm;
};

} // namespace ggml_lf
