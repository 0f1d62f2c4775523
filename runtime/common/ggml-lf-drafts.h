// What the speculation patches share. These are templates since speculative.cpp defines its types after its includes.
#pragma once

#include "speculative.h"

namespace ggml_lf {

inline bool is_ngram(common_speculative_type type) {
    return common_speculative_type_to_str(type).rfind("ngram", 0) == 0;
}

template <typename Draft>
auto shorten_probabilities(Draft & draft, size_t length, int) -> decltype(void(draft.result_q)) {
    if (draft.result_q && draft.result_q->size() > length) {
        draft.result_q->resize(length);
    }
}

// For a base whose drafts have none.
template <typename Draft>
void shorten_probabilities(Draft &, size_t, long) {}

// Shortens a finished draft, and its probabilities with it. ngram-mod is told, or it would count the rest as rejected.
template <typename NgramMod, typename Drafter>
void shorten_draft(Drafter & drafter, llama_seq_id seq_id, common_speculative_draft_params & draft, size_t length) {
    if (draft.result->size() <= length) {
        return;
    }
    draft.result->resize(length);
    shorten_probabilities(draft, length, 0);
    if (drafter.type == COMMON_SPECULATIVE_TYPE_NGRAM_MOD) {
        static_cast<NgramMod &>(drafter).sinfos[seq_id].n_draft_last = length;
    }
}

} // namespace ggml_lf
