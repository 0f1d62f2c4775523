// Patch 0021: the default drafter, as one of the base's. It stands in the place of ngram-simple.
#pragma once

#include "ggml-lf/default-drafts.h"
#include "speculative.h"

#include <algorithm>

namespace ggml_lf {

// This is a template since speculative.cpp defines the base class after its includes.
template <typename Drafter>
struct default_drafter : Drafter {
    explicit default_drafter(uint32_t n_seq)
        : Drafter(COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE, n_seq, ggml_lf_drafts_most_tokens()) {}

    void begin(llama_seq_id seq_id, const llama_tokens & prompt) override {
        ggml_lf_drafts_begin(seq_id, prompt.data(), prompt.size());
    }

    // It learns from the tokens that the next draft starts from.
    bool process(const common_batch &) override { return true; }

    void accept(llama_seq_id, uint16_t, bool) override {}

    void draft(std::vector<common_speculative_draft_params> & drafts) override {
        std::vector<ggml_lf_proposal> proposals;
        for (llama_seq_id seq_id = 0; seq_id < (llama_seq_id) drafts.size(); seq_id++) {
            if (const auto & draft = drafts[seq_id]; draft.drafting) {
                const size_t max_width = draft.n_max > 0 ? draft.n_max : this->n_max;
                proposals.push_back(
                        { seq_id, draft.prompt->data(), draft.prompt->size(), draft.id_last, max_width, {}, 0 });
            }
        }
        if (!proposals.empty()) {
            ggml_lf_drafts_propose(proposals.data(), proposals.size());
        }
        for (const auto & proposal : proposals) {
            drafts[proposal.sequence].result->assign(proposal.tokens, proposal.tokens + proposal.width);
        }
    }
};

// The rows of a step that have logits. The default drafter's rows are shared by all slots, and it drafts for no request
// that samples on the backend.
inline common_speculative_output_limits default_output_limits(const common_params & params) {
    const int32_t head_tokens = params.speculative.types.size() > 1 ? params.speculative.draft.n_max : 0;
    return { std::min(params.n_batch, params.n_parallel * (1 + head_tokens) + ggml_lf_drafts_most_tokens()), 1 };
}

} // namespace ggml_lf
