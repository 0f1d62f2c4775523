// Patch 0015. The lengths are chosen in its code.rs; this joins them to the drafters.
#pragma once

#include "ggml-lf-drafts.h"
#include "ggml-lf/draft-alignment.h"

#include <algorithm>

namespace ggml_lf {

// One round of drafting. The sequences that draft in it are those that are marked at its start, so no replay is among
// them.
template <typename Speculative>
class aligned_round {
public:
    explicit aligned_round(Speculative & spec) : spec(spec) {
        if (!ggml_lf_align_applies()) {
            return;
        }
        for (size_t seq_id = 0; seq_id < spec.dparams.size(); seq_id++) {
            if (spec.dparams[seq_id].drafting) {
                seq_ids.push_back(seq_id);
                lanes.push_back({ limit(spec.dparams[seq_id].n_max), 0, false });
            }
        }
    }

    template <typename Drafter>
    void rise(const Drafter & drafter) {
        if (is_ngram(drafter.type)) {
            return;
        }
        for (size_t i = 0; i < lanes.size(); i++) {
            lanes[i].is_finished = !draft(i).drafting;
            lanes[i].length =
                    lanes[i].is_finished ? draft(i).result->size() : std::min(limit(draft(i).n_max), drafter.n_max);
        }
        ggml_lf_align_rise(lanes.data(), lanes.size(), drafter.n_max);
        for (size_t i = 0; i < lanes.size(); i++) {
            if (!lanes[i].is_finished) {
                draft(i).n_max = lanes[i].length;
            }
        }
    }

    template <typename NgramMod>
    void cut() {
        for (size_t i = 0; i < lanes.size(); i++) {
            lanes[i].length = draft(i).result->size();
        }
        ggml_lf_align_cut(lanes.data(), lanes.size());
        for (size_t i = 0; i < lanes.size(); i++) {
            if (!draft(i).result->empty()) {
                shorten_draft<NgramMod>(*spec.impl_last[seq_ids[i]], seq_ids[i], draft(i), lanes[i].length);
            }
        }
    }

private:
    static int32_t limit(int32_t n_max) { return n_max > 0 ? n_max : INT32_MAX; }

    common_speculative_draft_params & draft(size_t lane) { return spec.dparams[seq_ids[lane]]; }

    Speculative &             spec;
    std::vector<llama_seq_id> seq_ids;
    std::vector<ggml_lf_lane> lanes;
};

} // namespace ggml_lf
