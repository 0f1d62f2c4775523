// Patch 0014. The scoring is in its shadow.rs; this joins it to the drafters.
#pragma once

#include "ggml-lf-drafts.h"
#include "ggml-lf/ngram-shadow.h"

namespace ggml_lf {

// Call this after each drafter has run. The base runs the n-gram ones first, and goes on while a draft is empty.
template <typename NgramMod, typename Speculative, typename Drafter>
void shadow_ngrams(Speculative & spec, Drafter & drafter) {
    if (!is_ngram(drafter.type)) {
        return;
    }
    const bool has_model_drafter = !is_ngram(spec.impls.back()->type);
    for (size_t seq_id = 0; seq_id < spec.dparams.size(); seq_id++) {
        auto & draft = spec.dparams[seq_id];
        if (!draft.drafting) {
            continue;
        }
        if (&drafter == spec.impls.front().get()) {
            ggml_lf_shadow_score(seq_id, draft.prompt->data(), draft.prompt->size(), draft.id_last);
        }
        shorten_draft<NgramMod>(drafter, seq_id, draft,
                ggml_lf_shadow_admit(seq_id, draft.result->data(), draft.result->size(), has_model_drafter));
    }
}

} // namespace ggml_lf
