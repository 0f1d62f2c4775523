// The scheduler's adapter: holds its queue and its states in RAM, and carries out its actions.
#pragma once

#include "ggml-lf-guesses.h"
#include "ggml-lf-storing.h"

namespace ggml_lf {

template <typename Server>
class executor {
public:
    explicit executor(Server & server) : server(server) {}

    std::list<queued_task>  queue;
    std::vector<slot_notes> notes;
    store_writer            writer;
    guesses                 next_turns;
    bool                    has_blocks = false;
    size_t                  ram_budget = 0;

    void drop_states() { ram.clear(); }

    void carry_out(const ggml_lf_sched_plan_view & plan) {
        free_dropped_states();
        for (const ggml_lf_sched_action * action = plan.actions; action < plan.actions + plan.action_count; action++) {
            bool goes_on = false;
            try {
                goes_on = carry_out(*action);
            } catch (const std::exception & error) {
                SRV_ERR("a state could not be moved: %s\n", error.what());
                // A copy that is missing is noticed when it is asked for.
                goes_on = action->kind == GGML_LF_SCHED_ACTION_KIND_SAVE ||
                          action->kind == GGML_LF_SCHED_ACTION_KIND_STORE;
            }
            if (!goes_on) {
                give_up(*action);
                break;
            }
        }
        followers.clear();
        gained.clear();
        writer.flush();
    }

    // Makes an idle server plan a step. Any thread may call this.
    void wake() {
        server_task task(SERVER_TASK_TYPE_NEXT_RESPONSE);
        task.id = server.queue_tasks.get_new_id();
        server.queue_tasks.post(std::move(task));
    }

    // Per-request adapters if there are any, and otherwise the server's.
    adapter_list adapters_of(const server_task & task) const {
        return task.params.lora.empty() ? server.params_base.lora_adapters
                                        : server.construct_lora_list(task.params.lora);
    }

private:
    using key_bytes = std::array<uint8_t, sizeof(key)>;

    static key_bytes bytes_in(const key & item) {
        key_bytes bytes;
        std::copy(std::begin(item.bytes), std::end(item.bytes), bytes.begin());
        return bytes;
    }

    bool carry_out(const ggml_lf_sched_action & action) {
        server_slot & slot = server.slots[action.slot];
        switch (action.kind) {
            case GGML_LF_SCHED_ACTION_KIND_FOLLOW:
                followers.push_back(&slot);
                break;
            case GGML_LF_SCHED_ACTION_KIND_LAUNCH:
                launch(slot, take_queued(action.request));
                break;
            case GGML_LF_SCHED_ACTION_KIND_CLEAR:
                // The base's own tests look for this.
                if (!slot.prompt.tokens.empty() && server.params_base.cache_idle_slots &&
                        notes[slot.id].scope.reusable > 0) {
                    SLT_DBG(slot, "%s", "__TEST_TAG_CACHE_IDLE_SLOT__\n");
                }
                slot.prompt_clear();
                break;
            case GGML_LF_SCHED_ACTION_KIND_SHARE:
                share_cells(slot, server.slots[action.from.slot], action.from.end);
                inherit_checkpoints(action.from);
                break;
            case GGML_LF_SCHED_ACTION_KIND_LOAD_CELLS: {
                const server_tokens & tokens = notes[slot.id].is_swapped ? slot.prompt.tokens : slot.task->tokens;
                const llama_pos       start  = position_after(tokens, action.token);
                inherit_checkpoints(action.from);
                return load(
                        action.from, [&](const auto & state) { return load_cells(slot, start, state, has_blocks); });
            }
            case GGML_LF_SCHED_ACTION_KIND_LOAD_STATE:
                return load(
                        action.from, [&](const auto & state) { return load_checkpoint(slot, state); }, true);
            case GGML_LF_SCHED_ACTION_KIND_START:
                start_after(slot, action.token, gained, std::max(server.params_base.n_ctx_checkpoints, 0));
                notes[slot.id].has_started = true;
                break;
            case GGML_LF_SCHED_ACTION_KIND_CHECKPOINT: {
                const llama_memory_t memory = llama_get_memory(slot.ctx_tgt);
                server.create_checkpoint(
                        slot, 0, llama_memory_seq_pos_min(memory, slot.id), llama_memory_seq_pos_max(memory, slot.id));
                break;
            }
            case GGML_LF_SCHED_ACTION_KIND_SAVE:
                save(action.key, action.from);
                break;
            case GGML_LF_SCHED_ACTION_KIND_SWAP_OUT:
                SLT_INF(slot, "the context is full, so this request is swapped out with its %d tokens\n",
                        slot.prompt.n_tokens());
                slot.mem.seq_rm(slot.id, -1, -1);
                notes[slot.id].is_swapped = true;
                break;
            case GGML_LF_SCHED_ACTION_KIND_SWAP_IN:
                slot.mem.seq_rm(slot.id, slot.prompt.tokens.pos_next(), -1);
                notes[slot.id].is_swapped = false;
                break;
            case GGML_LF_SCHED_ACTION_KIND_STORE:
                if (saved_state state = copy_of(action.from)) {
                    writer.add(action, std::move(state));
                }
                break;
            case GGML_LF_SCHED_ACTION_KIND_TOUCH:
            case GGML_LF_SCHED_ACTION_KIND_UNSTORE:
                writer.add(action, nullptr);
                break;
            case GGML_LF_SCHED_ACTION_KIND_RENDER:
                next_turns.render(slot.id, [this] { wake(); });
                break;
            case GGML_LF_SCHED_ACTION_KIND_READ_ECHOED:
            case GGML_LF_SCHED_ACTION_KIND_READ_BARE:
                launch_guess(slot, action.kind == GGML_LF_SCHED_ACTION_KIND_READ_BARE);
                break;
            case GGML_LF_SCHED_ACTION_KIND_RELEASE:
                slot.release();
                break;
        }
        return true;
    }

    // A prompt that has not started can still start from less. A request that has cannot go on.
    void give_up(const ggml_lf_sched_action & action) {
        server_slot & slot     = server.slots[action.slot];
        const bool    can_wait = slot.state == SLOT_STATE_STARTED && !notes[slot.id].is_swapped;
        slot.prompt_clear();
        ggml_lf_sched_note_failure(
                slot.id, action.from.kind == GGML_LF_SCHED_PART_KIND_ITEM ? &action.from.key : nullptr);
        if (slot.is_processing() && !can_wait) {
            server.send_error(slot, "the request's state could not be restored");
            slot.release();
        }
    }

    queued_task take_queued(int id) {
        const auto  found = std::find_if(queue.begin(), queue.end(), [&](const auto & it) { return it.task.id == id; });
        queued_task queued = std::move(*found);
        queue.erase(found);
        return queued;
    }

    void launch_guess(server_slot & slot, bool is_bare) {
        queued_task guess    = { next_turns.task_for(slot, is_bare), notes[slot.id].scope };
        guess.task.id        = server.queue_tasks.get_new_id();
        guess.scope.reusable = guess.task.tokens.size();
        launch(slot, std::move(guess));
        if (!slot.is_processing()) {
            next_turns.forget(slot.id);
        }
    }

    void launch(server_slot & slot, queued_task queued) {
        const bool is_storable = queued.scope.reusable > 0;
        // Shifted cells are not those that reading gives. With the server's own option, the store's identity says so.
        has_shifted_cells |= queued.task.params.n_cache_reuse > 0 && server.params_base.n_cache_reuse == 0;
        if (queued.task.is_parent()) {
            server.launch_slots_with_parent_task(slot, followers, std::move(queued.task));
        } else {
            server.launch_slot_with_task(slot, std::move(queued.task));
        }
        followers.push_back(&slot);
        for (server_slot * taken : followers) {
            // On a change of adapters the base drops the tokens, and leaves the cells for later.
            if (taken->prompt.tokens.empty() && (!taken->is_processing() || is_completion(*taken->task))) {
                taken->prompt_clear();
            }
            if (taken->is_processing()) {
                const int32_t invocation = taken->alora_invocation_start;
                const size_t  shareable  = !is_completion(*taken->task) ? 0
                                           : invocation < 0             ? SIZE_MAX
                                                                        : std::max(invocation, 1) - 1;
                notes[taken->id]         = { taken->task->id, queued.scope, shareable, is_storable };
            }
        }
        for (slot_notes & other : notes) {
            other.is_storable &= !has_shifted_cells;
        }
    }

    void inherit_checkpoints(const ggml_lf_sched_part & from) {
        if (from.kind == GGML_LF_SCHED_PART_KIND_ITEM) {
            return;
        }
        for (const auto & checkpoint : server.slots[from.slot].prompt.checkpoints) {
            if (checkpoint_in(checkpoint).n_tokens <= (int64_t) from.end) {
                gained.push_back(hold(checkpoint));
            }
        }
    }

    cell_range cells_of(const ggml_lf_sched_part & part) const {
        return { server.slots[part.slot], part.start, part.end, has_blocks };
    }

    // Null for an item that is not in RAM.
    saved_state copy_of(const ggml_lf_sched_part & part) const {
        if (part.kind == GGML_LF_SCHED_PART_KIND_ITEM) {
            const auto found = ram.find(bytes_in(part.key));
            return found == ram.end() ? nullptr : found->second;
        }
        return part.kind == GGML_LF_SCHED_PART_KIND_CELLS ? cells_of(part).save()
                                                          : checkpoint_at(server.slots[part.slot], part.end);
    }

    bool load(const ggml_lf_sched_part & part, std::function<bool(const ggml_lf_sched_state &)> take,
            bool is_kept = false) {
        if (const saved_state state = copy_of(part)) {
            if (is_kept) {
                gained.push_back(state);
            }
            return take(view_of(*state));
        }
        // No exception may pass through the store's code.
        const auto call = [](void * to, const ggml_lf_sched_state * state) {
            try {
                return (*static_cast<decltype(take) *>(to))(*state);
            } catch (const std::exception &) {
                return false;
            }
        };
        return ggml_lf_sched_read(part.key, call, &take);
    }

    // Cells are measured first, so that older states make way before they are copied.
    void save(const key & item, const ggml_lf_sched_part & part) {
        const saved_state checkpoint = part.kind == GGML_LF_SCHED_PART_KIND_STATE ? copy_of(part) : nullptr;
        const bool        fits =
                ggml_lf_sched_reserve(item, checkpoint ? checkpoint->size() : cells_of(part).size(), ram_budget);
        free_dropped_states();
        if (fits) {
            ram[bytes_in(item)] = checkpoint ? checkpoint : copy_of(part);
        }
    }

    void free_dropped_states() {
        size_t      count = 0;
        const key * items = ggml_lf_sched_take_freed(&count);
        std::for_each(items, items + count, [&](const key & item) { ram.erase(bytes_in(item)); });
    }

    Server &                         server;
    std::map<key_bytes, saved_state> ram;
    bool                             has_shifted_cells = false;
    // For the plan that is being carried out: the slots of further choices, and the checkpoints that a prompt gains.
    std::vector<server_slot *> followers;
    std::vector<saved_state>   gained;
};

} // namespace ggml_lf
