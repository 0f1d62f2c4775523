// Patch 0023: lets requests that cannot share a batch take turns. The policy is in its turns.rs.
//
// The base serves whatever fits with the lowest slot that generates, so another adapter may never get a step.
#pragma once

#include "ggml-lf-slots.h"
#include "ggml-lf/fair-prefill.h"

namespace ggml_lf {

class batch_turns {
public:
    // Parks the requests whose turn it is not.
    parked_slots choose(std::vector<server_slot> & slots) {
        const int64_t now = ggml_time_us();
        last_turns.resize(slots.size());
        std::vector<server_slot *> ready;
        std::vector<double>        waited;
        for (server_slot & slot : slots) {
            const bool has_work = has_prompt_to_read(slot) || slot.state == SLOT_STATE_GENERATING;
            if (has_work && is_completion(*slot.task) && ggml_lf_fair_is_on()) {
                if (last_turns[slot.id].request != slot.task->id) {
                    last_turns[slot.id] = { slot.task->id, now };
                }
                ready.push_back(&slot);
                waited.push_back((now - last_turns[slot.id].time) / 1e6);
            }
        }
        parked_slots parked;
        has_parked         = false;
        const size_t first = ggml_lf_fair_next_turn(waited.data(), waited.size());
        for (server_slot * slot : ready) {
            if (ready[first]->can_batch_with(*slot)) {
                last_turns[slot->id].time = now;
            } else {
                parked.add(*slot);
                has_parked = true;
            }
        }
        return parked;
    }

    // Whether a request waits for this step to end.
    bool keeps_another_waiting() const { return has_parked; }

private:
    struct last_turn {
        int     request = -1;
        int64_t time    = 0;
    };

    std::vector<last_turn> last_turns;
    bool                   has_parked = false;
};

} // namespace ggml_lf
