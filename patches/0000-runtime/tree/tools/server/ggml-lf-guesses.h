// The scheduler's adapter: holds each slot's next turn, renders it on a thread of its own, and makes a task of it.
#pragma once

#include "ggml-lf-next-turns.h"
#include "ggml-lf-snapshot.h"

#include <future>

namespace ggml_lf {

class guesses {
public:
    // Waits for a rendering, which uses the model's vocabulary, and forgets every turn.
    void reset(size_t n_slots) {
        rendering = {};
        rendered  = {};
        turns.clear();
        turns.resize(n_slots);
    }

    void forget(size_t slot) { turns[slot] = {}; }

    void forget_all() {
        std::for_each(turns.begin(), turns.end(), [](next_turn & turn) { turn = {}; });
    }

    void note_reply(const server_slot & slot) {
        turns[slot.id]         = {};
        turns[slot.id].after   = slot.task->id;
        turns[slot.id].was_cut = slot.stop == STOP_TYPE_LIMIT;
    }

    // Takes in what the other threads have finished. A turn whose slot has gone on to another request is dropped.
    void update() {
        for (auto & [task, render] : offered_turns::take()) {
            if (next_turn * turn = turn_after(task)) {
                turn->render = std::move(render);
            }
        }
        if (rendered.valid() && rendered.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
            next_turn_tokens tokens = rendered.get();
            if (next_turn * turn = turn_after(rendered_after)) {
                turn->tokens = std::move(tokens);
            }
        }
    }

    bool is_rendering() const { return rendered.valid(); }

    void render(size_t slot, std::function<void()> when_done) {
        std::promise<next_turn_tokens> promise;
        rendered       = promise.get_future();
        rendered_after = turns[slot].after;
        rendering      = std::async(
                     std::launch::async, [promise = std::move(promise), render = std::exchange(turns[slot].render, nullptr),
                                            was_cut = turns[slot].was_cut, when_done]() mutable {
                    try {
                        promise.set_value(std::exchange(render, nullptr)(was_cut));
                    } catch (const std::exception & error) {
                        // A template's error may quote the prompt.
                        SRV_DBG("the next turn cannot be rendered: %s\n", error.what());
                        promise.set_value({});
                    }
                    when_done();
                });
    }

    void describe(size_t slot, snapshot_lists & lists) const {
        const next_turn & turn      = turns[slot];
        lists.slots[slot].next_turn = { turn.render || !turn.tokens.echoed.empty(), lists.tokens_of(turn.tokens.echoed),
            lists.tokens_of(turn.tokens.bare) };
    }

    // It has the adapters that made the slot's cells.
    server_task task_for(const server_slot & slot, bool is_bare) const {
        const next_turn & turn = turns[slot.id];
        server_task       task(SERVER_TASK_TYPE_COMPLETION);
        task.id_target = turn.after;
        task.tokens    = (is_bare ? turn.tokens.bare : turn.tokens.echoed).clone();
        for (size_t i = 0; i < slot.lora.size(); i++) {
            task.params.lora[i] = slot.lora[i].scale;
        }
        return task;
    }

private:
    struct next_turn {
        // The request whose reply it follows.
        int                after   = -1;
        bool               was_cut = false;
        next_turn_renderer render;
        next_turn_tokens   tokens;
    };

    next_turn * turn_after(int task) {
        const auto found =
                std::find_if(turns.begin(), turns.end(), [&](const next_turn & turn) { return turn.after == task; });
        return found == turns.end() ? nullptr : &*found;
    }

    std::vector<next_turn>        turns;
    int                           rendered_after = -1;
    std::future<next_turn_tokens> rendered;
    std::future<void>             rendering;
};

} // namespace ggml_lf
