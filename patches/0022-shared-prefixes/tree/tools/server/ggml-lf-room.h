// Patch 0022: lets the requests of a full unified cache take turns. The policy is in its room.rs.
#pragma once

#include "ggml-lf-cells.h"
#include "ggml-lf-slots.h"
#include "ggml-lf/shared-prefixes.h"

namespace ggml_lf {

// Leaves the slot its first `n_tokens`, by way of `checkpoint` if it is given. After a failure the slot is empty.
inline bool cut_back(server_slot & slot, int32_t n_tokens, const common_prompt_checkpoint * checkpoint) {
    if (n_tokens == 0 || (checkpoint && !load_checkpoint(slot, *checkpoint))) {
        slot.prompt_clear();
        return false;
    }
    slot.prompt.tokens.keep_first(n_tokens);
    slot.prompt.checkpoints.remove_if([&](const auto & later) { return later->n_tokens > n_tokens; });
    slot.mem.seq_rm(slot.id, slot.prompt.tokens.pos_next(), -1);
    return true;
}

template <typename Server>
class room {
public:
    explicit room(Server & server) : server(server) {}

    // Whether the slots compete for cells. A recurrent model has none.
    bool is_shared() const {
        return server.params_base.kv_unified && server.slots.size() > 1 && llama_get_memory(server.ctx_tgt) &&
               !llama_model_is_recurrent(server.model_tgt);
    }

    int32_t free_cells() const {
        int32_t free = ggml_lf_free_cells(llama_get_memory(server.ctx_tgt));
        if (free < 0) {
            // No cells are shared in such a cache.
            free = server.n_ctx;
            for (const server_slot & slot : server.slots) {
                free -= slot.lf_swapped ? 0 : slot.prompt.n_tokens();
            }
        }
        return std::max(free, 0);
    }

    // The free cells that no older request has a claim on.
    int32_t free_for(const server_slot & taker) const {
        int32_t free = free_cells();
        for (const server_slot & slot : server.slots) {
            free -= has_claim(slot) && slot.task->id < taker.task->id ? claim_of(slot).needed : 0;
        }
        return free;
    }

    bool is_alone(const server_slot & taker) const {
        return std::all_of(server.slots.begin(), server.slots.end(), [&](const server_slot & slot) {
            return &slot == &taker || !has_claim(slot) ||
                   (slot.prompt.tokens.empty() && slot.task->id > taker.task->id);
        });
    }

    // Frees the cells that the base would drop when it starts on the slot's prompt. Returns whether there were any.
    bool drop_tail(server_slot & slot) {
        const server_prompt_reuse reuse = reuse_of(slot, server.n_swa_reuse);
        if (reuse.n_past == slot.prompt.n_tokens()) {
            return false;
        }
        cut_back(slot, reuse.n_past, reuse.ckpt.get());
        return true;
    }

    // The prompt cache may drop entries to make room, so no pointer into it outlasts this.
    void save(const server_slot & slot) {
        if (server.prompt_cache && slot.prompt_save(*server.prompt_cache)) {
            server.prompt_cache->update();
        }
    }

    server_slot * longest_idle() const {
        server_slot * found = nullptr;
        for (server_slot & slot : server.slots) {
            if (!slot.is_processing() && !slot.prompt.tokens.empty() &&
                    (!found || slot.t_last_used < found->t_last_used)) {
                found = &slot;
            }
        }
        return found;
    }

    void evict(server_slot & slot) {
        save(slot);
        slot.prompt_clear();
    }

    // Makes room for this step. It parks the requests that have none, and those that are `waiting` for a prefix.
    void share_out(const std::vector<server_slot *> & waiting, parked_slots & parked) {
        const auto is_waiting = [&](const server_slot * slot) {
            return std::find(waiting.begin(), waiting.end(), slot) != waiting.end();
        };
        std::vector<server_slot *> order;
        int64_t                    needed = 0;
        for (server_slot & slot : server.slots) {
            if (has_claim(slot)) {
                order.push_back(&slot);
                needed += is_waiting(&slot) ? 0 : claim_of(slot).needed;
            }
        }
        if (order.empty() || !is_shared()) {
            std::for_each(waiting.begin(), waiting.end(), [&](server_slot * slot) { parked.add(*slot); });
            return;
        }
        if (order.size() > 1 && needed > free_cells() / 2) {
            std::for_each(order.begin(), order.end(), [&](server_slot * slot) { drop_tail(*slot); });
        }
        // With context shifts a reply can be endless, so each context that it has filled sends it to the back.
        const auto rank = [&](const server_slot * slot) {
            return std::make_tuple(is_waiting(slot), slot->stats.n_gen / slot->n_ctx, slot->task->id);
        };
        std::sort(order.begin(), order.end(), [&](auto * a, auto * b) { return rank(a) < rank(b); });

        std::vector<ggml_lf_claim> claims(order.size());
        ggml_lf_room_step          step;
        do {
            for (size_t i = 0; i < order.size(); i++) {
                claims[i]                  = claim_of(*order[i]);
                claims[i].waits_for_prefix = is_waiting(order[i]);
            }
            // Drafts should not be starved by cells that nobody is using.
            const int32_t for_drafts = longest_idle() ? common_speculative_n_max(server.spec.get()) : 0;
            step                     = ggml_lf_share_room(
                                        std::max(free_cells() - for_drafts, 0), longest_idle(), claims.data(), claims.size());
            if (step.action == GGML_LF_ROOM_ACTION_EVICT_IDLE) {
                evict(*longest_idle());
            } else if (step.action == GGML_LF_ROOM_ACTION_SWAP_OUT) {
                swap_out(*order[step.value]);
            } else {
                step.value += for_drafts;
            }
        } while (step.action != GGML_LF_ROOM_ACTION_RUN);

        const auto   is_generating = [](const server_slot * slot) { return slot->state == SLOT_STATE_GENERATING; };
        const size_t n_generating  = std::max<size_t>(1, std::count_if(order.begin(), order.end(), is_generating));
        for (size_t i = 0; i < order.size(); i++) {
            order[i]->lf_draft_room = step.value / n_generating;
            if (!claims[i].runs) {
                parked.add(*order[i]);
            } else if (order[i]->lf_swapped) {
                swap_in(*order[i]);
            }
        }
    }

private:
    static bool has_claim(const server_slot & slot) {
        return (has_prompt_to_read(slot) || slot.state == SLOT_STATE_GENERATING) && is_completion(*slot.task);
    }

    ggml_lf_claim claim_of(const server_slot & slot) const {
        const bool    is_generating = slot.state == SLOT_STATE_GENERATING;
        const int32_t kept          = tokens_kept(slot, server.n_swa_reuse);
        const size_t  more          = is_generating ? 1 + slot.spec_draft.size() : slot.task->n_tokens() - kept;
        if (!is_generating && slot.task->n_tokens() >= slot.n_ctx) {
            return { 0, true, false, false, false }; // The base will refuse it.
        }
        if (slot.lf_swapped) {
            return { kept + more, false, false, false, false };
        }
        return { more, is_generating, !slot.prompt.tokens.empty(), false, false };
    }

    void swap_out(server_slot & slot) {
        if (slot.state == SLOT_STATE_STARTED) {
            evict(slot);
            return;
        }
        SLT_INF(slot, "the context is full, so this request waits with its %d tokens in memory\n",
                slot.prompt.n_tokens());
        slot.lf_swapped = std::make_unique<server_prompt_data>(state_of(slot));
        slot.mem.seq_rm(slot.id, -1, -1);
    }

    void swap_in(server_slot & slot) {
        const auto state = std::move(slot.lf_swapped);
        if (!load_state(slot, state->main, state->drft)) {
            server.send_error(slot, "the request's state could not be restored after it waited for room");
            slot.release();
        }
    }

    Server & server;
};

} // namespace ggml_lf
