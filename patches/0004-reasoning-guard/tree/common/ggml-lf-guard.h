// Patch 0004. The decisions are in its guard.rs; this joins them to a sampler's tokens.
#pragma once

#include "common.h"
#include "ggml-lf/reasoning-guard.h"
#include "reasoning-budget.h"

#include <cmath>
#include <utility>

namespace ggml_lf {

// Does nothing unless `start` found a block to guard.
class reasoning_guard {
public:
    reasoning_guard() = default;
    reasoning_guard(const reasoning_guard & other)
        : vocab(other.vocab), state(other.state ? ggml_lf_guard_clone(other.state) : nullptr) {}
    reasoning_guard & operator=(const reasoning_guard &) = delete;
    ~reasoning_guard() { ggml_lf_guard_free(state); }

    void start(const llama_vocab * model_vocab, common_params_sampling & params) {
        if (params.reasoning_budget_end.empty()) {
            return;
        }
        vocab                         = model_vocab;
        std::vector<std::string> tags = { text_of(params.reasoning_budget_start) };
        for (const auto & end : params.reasoning_budget_end) {
            tags.push_back(text_of(end));
        }
        std::vector<const char *> pointers;
        for (const auto & tag : tags) {
            pointers.push_back(tag.c_str());
        }
        const auto & closing = params.reasoning_budget_end.front();
        state                = ggml_lf_guard_new(
                               params.generation_prompt.c_str(), pointers.data(), pointers.size(), closing.data(), closing.size());
        // A backend sampler chooses before the end of turn can be barred, and often leaves no other candidate.
        if (state && params.backend_sampling) {
            params.backend_sampling = false;
            ggml_lf_guard_note_backend_sampling();
        }
    }

    void rewind_to(const reasoning_guard & earlier) {
        if (state && earlier.state) {
            ggml_lf_guard_rewind(state, earlier.state);
        }
    }

    // True once for each sample, which the caller then takes by calling itself again, and passes to `leave`.
    bool enter() { return state && !std::exchange(sampling, true); }

    llama_token leave(llama_token sampled, bool under_grammar) {
        sampling = false;
        return steer(sampled, under_grammar);
    }

    llama_token steer(llama_token token, bool under_grammar) {
        return state ? ggml_lf_guard_steer(state, token, llama_vocab_is_eog(vocab, token), under_grammar) : token;
    }

    // Whether the next token is the guard's, and not a draw from the candidates.
    bool dictates() const { return state && ggml_lf_guard_is_closing(state); }

    void bar(llama_token_data_array & candidates) const {
        if (!state || !ggml_lf_guard_bars_end_of_turn(state)) {
            return;
        }
        for (size_t i = 0; i < candidates.size; i++) {
            if (llama_vocab_is_eog(vocab, candidates.data[i].id)) {
                candidates.data[i].logit = -INFINITY;
                candidates.data[i].p     = 0.0f;
            }
        }
    }

    // Call this after `budget` has accepted the token.
    void accept(llama_token token, llama_sampler * budget) {
        if (!state) {
            return;
        }
        const bool        was_closing = dictates();
        const std::string text        = text_of({ token });
        ggml_lf_guard_accept(state, token, text.data(), text.size());
        // A budget that ran out in the middle of the tag would write the rest of it again.
        if (budget && was_closing && !dictates() &&
                common_reasoning_budget_get_state(budget) != REASONING_BUDGET_DONE) {
            llama_sampler_reset(budget);
        }
    }

private:
    std::string text_of(const llama_tokens & tokens) const {
        std::string text;
        for (const llama_token token : tokens) {
            text += common_token_to_piece(vocab, token, true);
        }
        return text;
    }

    const llama_vocab * vocab    = nullptr;
    ggml_lf_guard *     state    = nullptr;
    bool                sampling = false;
};

} // namespace ggml_lf
