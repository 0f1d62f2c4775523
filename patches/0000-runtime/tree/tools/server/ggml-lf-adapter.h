// The scheduler's adapter: what the server's hooks call. It tells the scheduler the server's state, and decides
// nothing.
#pragma once

#include "ggml-lf-actions.h"
#include "ggml-lf.h"

namespace ggml_lf {

template <typename Server>
class adapter {
public:
    explicit adapter(Server & server) : server(server), work(server) {}

    // The model has been loaded.
    void open() {
        const std::vector<std::string> files = files_behind_states(server.params_base);
        std::vector<const char *>      paths;
        std::for_each(files.begin(), files.end(), [&](const auto & file) { paths.push_back(file.c_str()); });
        config                    = describe_server();
        const std::string options = options_behind_states(server.params_base, server.ctx_dft) +
                                    rope_factors(server.ctx_tgt) + (config.has_blocks ? " blocks" : "");
        const ggml_lf_sched_origin origin = { options.c_str(), paths.data(), paths.size(),
            reinterpret_cast<const void *>(&llama_get_memory) };
        duties                            = ggml_lf_sched_open(&config, &origin);
        owners::are_needed                = duties.manages_prompts;
        work.has_blocks                   = config.has_blocks;
        offered_turns::are_wanted         = duties.reads_ahead;
        work.next_turns.reset(server.slots.size());
        work.notes.assign(server.slots.size(), {});
        for (server_slot & slot : server.slots) {
            slot.callback_on_reset = [this, of_base = slot.callback_on_reset](const server_slot & ended) {
                of_base(ended);
                finish(server.slots[ended.id]);
            };
        }
    }

    // The model is about to be unloaded. This stores what is still unwritten.
    void close() {
        for (bool has_more = duties.manages_prompts; has_more;) {
            work.writer.wait();
            const ggml_lf_sched_plan_view plan = ask(true);
            work.carry_out(plan);
            has_more = plan.action_count > 0;
        }
        work.drop_states();
        work.next_turns.reset(server.slots.size());
        rows.clear();
        duties = {};
    }

    // The base is about to look at a task. While it yields, a batch is running on another thread.
    void notice(const server_task & task, bool is_yielding) {
        if (is_yielding) {
            must_stop = must_stop || (lone && should_interrupt_for(task));
            return;
        }
        // The base serves these itself, and must find the slots idle.
        if (needs_slots(task) && !is_completion(task)) {
            for (server_slot & slot : server.slots) {
                if (is_guess(slot.task.get())) {
                    slot.release();
                }
            }
        }
        if (task.type == SERVER_TASK_TYPE_CANCEL) {
            owners::forget(task.id_target);
            work.queue.remove_if([&](const queued_task & queued) { return queued.task.id == task.id_target; });
        } else if (task.type == SERVER_TASK_TYPE_SET_LORA) {
            have_adapters_changed = true;
            work.next_turns.forget_all();
        } else if (task.type == SERVER_TASK_TYPE_SLOT_RESTORE && duties.manages_prompts) {
            if (const server_slot * slot = server.get_slot_by_id(task.slot_action.id_slot);
                    slot && !slot->is_processing()) {
                work.notes[slot->id]             = { -1, { owners::of(task.id) } };
                work.notes[slot->id].is_restored = true;
                owners::forget(task.id);
                work.next_turns.forget(slot->id);
            }
        }
    }

    // Takes a task that needs a slot. The base shares a decision's prompt in a way of its own, so it keeps those.
    bool enqueue(server_task & task) {
        if (!duties.manages_prompts || task.type == SERVER_TASK_TYPE_DECISION) {
            return false;
        }
        const request_scope scope = scope_of(owners::of(task.id), task, work.adapters_of(task));
        owners::forget(task.id);
        work.queue.push_back({ std::move(task), scope });
        is_budget_stale = true;
        return true;
    }

    size_t queue_length() const { return work.queue.size(); }

    // Carries out the scheduler's actions, until it has the rows of the next step.
    void plan_step() {
        if (!duties.plans_steps) {
            return;
        }
        ggml_lf_sched_plan_view plan;
        do {
            plan = ask(false);
            std::for_each(plan.short_of_cells, plan.short_of_cells + plan.short_count,
                    [](int task) { SRV_INF("the context is full, so task %d waits\n", task); });
            work.carry_out(plan);
        } while (plan.action_count > 0);
        rows.assign(plan.rows, plan.rows + server.slots.size());
        is_awaited = plan.is_awaited;
        if (plan.wake_after > 0) {
            wake_after(plan.wake_after);
        }
    }

    // The fields that the scheduler adds to the timings of the slot's request, or null.
    json cost_of(const server_slot & slot) const {
        if (!has_own_prompt(slot)) {
            return json();
        }
        std::string fields;
        ggml_lf_sched_describe_cost(slot.id, slot.stats.n_prompt_cached, copy_text, &fields);
        return json::parse(fields);
    }

    bool holds_back(const server_slot & slot) const { return !rows.empty() && rows[slot.id].is_held; }

    int limit_draft(const server_slot & slot, int most) const {
        return rows.empty() || most <= 0 ? most : std::min<size_t>(most, rows[slot.id].draft);
    }

    // Whether the slot's state is already the one after `n_past` tokens, so that the base need not look for one.
    bool has_started(const server_slot & slot, int n_past) const {
        const slot_notes & notes = work.notes[slot.id];
        return notes.has_started && notes.task == slot.task->id && n_past == slot.prompt.n_tokens();
    }

    // Whether the slot, which has added `n_added` tokens to the batch, has had its share.
    bool cuts(const server_slot & slot, size_t n_added) {
        if (rows.empty() || n_added == 0 ||
                (n_added < rows[slot.id].prompt && slot.prompt.tokens.size() != rows[slot.id].stop)) {
            return false;
        }
        int32_t * cuts = work.notes[slot.id].cuts;
        cuts[0]        = std::exchange(cuts[1], slot.prompt.n_tokens());
        return true;
    }

    // Near a prompt's end the base makes a checkpoint for each batch, and chunks are too many for that.
    bool starts_at_cut(const server_slot & slot, int32_t start) const {
        return start == work.notes[slot.id].cuts[0] || start == work.notes[slot.id].cuts[1];
    }

    void begin_batch() {
        const auto & batch   = server.batch;
        const int    id      = duties.plans_steps ? ggml_lf_sched_begin_batch(batch.size(), now()) : -1;
        const auto   is_lone = [&](const auto & token) { return token.id_slot == id && token.i_embd < 0; };
        if (id >= 0 && batch.view.size() == batch.size() &&
                std::all_of(batch.tokens.begin(), batch.tokens.end(), is_lone)) {
            lone = &server.slots[id];
            // A window can be cut back too, since one ubatch takes no cell of the window that it starts from.
            const bool can_cut_back = server.ctx_tgt_seq_rm_type == COMMON_CONTEXT_SEQ_RM_TYPE_PART;
            before = can_cut_back || batch_start() == 0 ? nullptr : checkpoint_at(*lone, batch_start());
            llama_set_abort_callback(
                    server.ctx_tgt, [](void * flag) { return static_cast<std::atomic<bool> *>(flag)->load(); },
                    &must_stop);
        }
        t_batch = now();
    }

    // The server is stopping, and need not wait for the batch that is running.
    void interrupt() { must_stop = true; }

    // Returns whether the batch was interrupted, and has been undone.
    bool end_batch(int status, bool is_synchronized) {
        const bool was_interrupted = must_stop.exchange(false) && lone && status == 2;
        if (lone) {
            llama_set_abort_callback(server.ctx_tgt, nullptr, nullptr);
        }
        if (was_interrupted || (status == 0 && (duties.plans_steps || server.spec))) {
            observe(is_synchronized, was_interrupted);
        }
        if (was_interrupted) {
            undo();
        }
        lone   = nullptr;
        before = nullptr;
        return was_interrupted;
    }

private:
    // The scheduler sees only so many of the oldest tasks, which keeps a step's cost down when thousands wait.
    static constexpr size_t MOST_QUEUED_SEEN = 256;

    // On each side of the place where a prompt leaves a known one.
    static constexpr size_t TOKENS_SHOWN = 12;

    // Any task but those that only look at the server, or at a request that is running.
    static bool needs_slots(const server_task & task) {
        const server_task_type others[] = { SERVER_TASK_TYPE_CANCEL, SERVER_TASK_TYPE_CONTROL,
            SERVER_TASK_TYPE_NEXT_RESPONSE, SERVER_TASK_TYPE_METRICS, SERVER_TASK_TYPE_SLOT_GET,
            SERVER_TASK_TYPE_GET_LORA };
        return std::find(std::begin(others), std::end(others), task.type) == std::end(others);
    }

    static double now() { return ggml_time_us() / 1e6; }

    ggml_lf_sched_config describe_server() {
        const common_params &      params       = server.params_base;
        const ggml_lf_memory_shape shape        = ggml_lf_shape_of(server.ctx_tgt);
        const int32_t              n_swa        = llama_model_n_swa(server.model_tgt);
        const bool                 is_recurrent = server.ctx_tgt_seq_rm_type != COMMON_CONTEXT_SEQ_RM_TYPE_PART;
        const bool is_draft_recurrent = server.ctx_dft && server.ctx_dft_seq_rm_type != COMMON_CONTEXT_SEQ_RM_TYPE_PART;
        const bool has_draft_window   = server.ctx_dft && llama_model_n_swa(llama_get_model(server.ctx_dft)) > 0;
        const bool needs_checkpoints  = is_recurrent || n_swa > 0;
        // A draft model's own state or window travels only in the target's checkpoints.
        const bool has_parts = shape.is_known && (!server.ctx_dft || ggml_lf_shape_of(server.ctx_dft).is_known) &&
                               (needs_checkpoints || !(is_draft_recurrent || has_draft_window));
        is_pool       = params.kv_unified && shape.can_be_pool;
        window_to_cut = is_recurrent || is_draft_recurrent ? 0 : n_swa;

        ggml_lf_sched_config described = {};
        described.is_causal            = llama_get_memory(server.ctx_tgt) && llama_get_causal_attn(server.ctx_tgt);
        described.slots                = server.slots.size();
        described.slot_cells           = server.slots[0].n_ctx;
        described.batch                = llama_n_batch(server.ctx_tgt);
        described.ubatch               = llama_n_ubatch(server.ctx_tgt);
        described.needs_checkpoints    = needs_checkpoints;
        described.most_checkpoints     = std::max(params.n_ctx_checkpoints, 0);
        described.has_blocks           = has_parts && (!shape.is_transposed || runs_on_cpu_alone(params));
        // A context shift would move shared cells for everyone.
        described.shares_cells          = has_parts && is_pool && !params.ctx_shift;
        described.window_cells          = is_pool && shape.windows_can_fill ? n_swa : 0;
        described.least_similarity      = params.slot_prompt_similarity;
        described.clears_idle_slots     = is_pool && params.cache_idle_slots && server.prompt_cache;
        described.can_interrupt         = runs_on_cpu_alone(params);
        described.uses_gpu              = !described.can_interrupt;
        described.lacks_flash_attention = params.flash_attn_type == LLAMA_FLASH_ATTN_TYPE_DISABLED;
        described.has_varying_op        = ggml_lf_results_depend_on_batch(server.ctx_tgt);
        return described;
    }

    ggml_lf_sched_request describe(
            snapshot_lists & lists, const server_task & task, const request_scope & scope) const {
        const int32_t n_predict = task.params.n_predict != -1 ? task.params.n_predict : server.params_base.n_predict;
        return lists.describe(task, scope, server.slots[0], server.slots.size(), n_predict);
    }

    // Catches up with what the base has done by itself.
    void update_notes() {
        for (const server_slot & slot : server.slots) {
            slot_notes & notes = work.notes[slot.id];
            if (slot.is_processing() && notes.task != slot.task->id) {
                notes = { slot.task->id, { {}, {}, slot.task->params.cache_prompt ? SIZE_MAX : 0 },
                    duties.manages_prompts ? 0 : SIZE_MAX };
            } else if (std::exchange(notes.is_restored, false)) {
                notes.scope.scope = scope_of(notes.scope.owner, adapters_behind(slot, 0));
            }
        }
        work.next_turns.update();
        if (std::exchange(have_adapters_changed, false)) {
            for (queued_task & queued : work.queue) {
                queued.scope = scope_of(queued.scope.owner, queued.task, work.adapters_of(queued.task));
            }
        }
        if (std::exchange(is_budget_stale, false)) {
            work.ram_budget = ram_limit(server.prompt_cache.get(), ggml_lf_sched_ram_bytes());
        }
    }

    int32_t free_cells() const {
        if (!is_pool || !duties.manages_prompts) {
            return -1;
        }
        int32_t free = ggml_lf_free_cells(server.ctx_tgt);
        if (free < 0) {
            // No cells are shared in such a cache.
            free = server.n_ctx;
            for (const server_slot & slot : server.slots) {
                free -= work.notes[slot.id].is_swapped ? 0 : slot.prompt.n_tokens();
            }
        }
        return std::max(free, 0);
    }

    ggml_lf_sched_plan_view ask(bool is_exiting) {
        update_notes();
        snapshot_lists lists;
        for (const server_slot & slot : server.slots) {
            lists.add(slot, work.notes[slot.id], server.slots);
            lists.add_memory_of(slot, window_to_cut, config.needs_checkpoints);
            if (!slot.is_processing()) {
                work.next_turns.describe(slot.id, lists);
            }
        }
        for (auto it = work.queue.begin(); it != work.queue.end() && lists.queue.size() < MOST_QUEUED_SEEN; ++it) {
            lists.queue.push_back(describe(lists, it->task, it->scope));
        }
        const ggml_lf_sched_snapshot snapshot = { lists.slots.data(), lists.slots.size(), lists.queue.data(),
            lists.queue.size(), free_cells(), work.ram_budget, work.writer.is_busy(), work.next_turns.is_rendering() };
        return ggml_lf_sched_plan_step(&snapshot, now(), is_exiting);
    }

    bool should_interrupt_for(const server_task & task) {
        if (!needs_slots(task)) {
            return task.type == SERVER_TASK_TYPE_CANCEL && ggml_lf_sched_interrupts_for_cancel(task.id_target, now());
        }
        snapshot_lists lists;
        for (const server_slot & slot : server.slots) {
            lists.add(slot, work.notes[slot.id], server.slots);
        }
        request_scope scope                   = scope_of(owners::of(task.id), task, work.adapters_of(task));
        scope.scope                           = duties.manages_prompts ? scope.scope : key{};
        const ggml_lf_sched_request  newcomer = describe(lists, task, scope);
        const ggml_lf_sched_snapshot snapshot = { lists.slots.data(), lists.slots.size(), nullptr, 0, -1, 0, false,
            false };
        return ggml_lf_sched_interrupts_for(&snapshot, &newcomer, now());
    }

    void wake_after(double seconds) {
        if (alarm.valid() && !has_rung) {
            return;
        }
        has_rung = false;
        alarm    = std::async(std::launch::async, [this, seconds] {
            std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
            has_rung = true;
            work.wake();
        });
    }

    void finish(server_slot & slot) {
        if (!duties.plans_steps) {
            return;
        }
        slot_notes & notes = work.notes[slot.id];
        if (std::exchange(notes.is_swapped, false)) {
            slot.prompt_clear();
        }
        if (!is_guess(slot.task.get())) {
            work.next_turns.note_reply(slot);
        }
        if (has_own_prompt(slot)) {
            return log_cost(slot);
        }
        const size_t n_read_ahead = is_guess(slot.task.get()) ? slot.stats.n_prompt_processed : 0;
        ggml_lf_sched_finish(slot.id, n_read_ahead);
        if (n_read_ahead > 0) {
            SLT_INF(slot, "%zu tokens of the next turn were read ahead\n", n_read_ahead);
        }
    }

    // Whether the slot's request is a client's, and the scheduler has an account of its prompt.
    bool has_own_prompt(const server_slot & slot) const {
        return duties.manages_prompts && work.notes[slot.id].task == slot.task->id && is_completion(*slot.task) &&
               !slot.task->is_child() && !is_guess(slot.task.get());
    }

    static void copy_text(void * to, const char * text, size_t size) {
        static_cast<std::string *>(to)->assign(text, size);
    }

    void log_cost(const server_slot & slot) const {
        const auto & stats = slot.stats;
        std::string  sources;
        const size_t fork = ggml_lf_sched_finish_prompt(
                slot.id, stats.n_prompt_cached, stats.n_prompt_processed, copy_text, &sources);
        SLT_INF(slot, "cost: %d tokens read, %d of %d drafted accepted; %s\n", (int) stats.n_prompt_processed,
                (int) stats.n_draft_accepted, (int) stats.n_draft_tokens, sources.c_str());
        // LLAMA_SERVER_SLOTS_DEBUG is how the base's user asks to see prompts.
        if (fork > 0 && server.slots_debug) {
            const size_t start = fork - std::min(fork, TOKENS_SHOWN);
            SLT_INF(slot, "it leaves that prompt between %s and %s\n", quoted_text(slot, start, fork).c_str(),
                    quoted_text(slot, fork, fork + TOKENS_SHOWN).c_str());
        }
    }

    static std::string quoted_text(const server_slot & slot, size_t start, size_t end) {
        const server_tokens & tokens = slot.task->tokens;
        std::string           text;
        for (size_t i = start; i < std::min(end, tokens.size()); i++) {
            text += tokens[i] == LLAMA_TOKEN_NULL ? "" : common_token_to_piece(slot.ctx_tgt, tokens[i]);
        }
        return json(text).dump_safe();
    }

    int32_t batch_start() const { return lone->prompt.n_tokens() - server.batch.size(); }

    // A GPU may still be at work. Waiting for it would slow a lone prompt, so such a batch is not timed.
    void observe(bool is_synchronized, bool was_interrupted) {
        if (is_awaited) {
            llama_synchronize(server.ctx_tgt);
        }
        const auto &              batch = server.batch;
        ggml_lf_sched_step_result step  = { batch.tokens.size(), 0, 0, now() - t_batch,
             (is_synchronized || is_awaited || config.can_interrupt) && batch.view.size() == batch.size(),
             was_interrupted };
        for (const auto & token : batch.tokens) {
            step.prompt_rows += token.is_prompt;
            step.depth += (double) token.pos[0] / step.rows;
        }
        ggml_lf_sched_observe(&step);
    }

    void undo() {
        lone->prompt.tokens.keep_first(batch_start());
        if (before && !before->load_tgt(lone->ctx_tgt, lone->id, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY)) {
            lone->prompt.clear();
        }
        lone->mem.seq_rm(lone->id, lone->prompt.tokens.pos_next(), -1);
        lone->state   = SLOT_STATE_PROCESSING_PROMPT;
        lone->i_batch = -1;
    }

    Server &             server;
    executor<Server>     work;
    ggml_lf_sched_config config  = {};
    ggml_lf_sched_duties duties  = {};
    bool                 is_pool = false;
    // The size of the sliding window, if nothing else keeps a state from being cut back.
    int32_t window_to_cut         = 0;
    bool    have_adapters_changed = false;
    bool    is_budget_stale       = true;

    // The step that is running.
    std::vector<ggml_lf_sched_rows> rows;
    bool                            is_awaited = false;
    double                          t_batch    = 0;
    // The slot whose batch a newcomer may interrupt, and its recurrent state from before the batch.
    server_slot *     lone = nullptr;
    saved_state       before;
    std::atomic<bool> must_stop{ false };

    // Wakes the idle server when it is time to read ahead or to write the store.
    std::atomic<bool> has_rung{ false };
    std::future<void> alarm;
};

} // namespace ggml_lf
