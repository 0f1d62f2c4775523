// The scheduler's adapter: the next turns that chats offer. An HTTP thread leaves one, and the server's own takes it.
#pragma once

#include "server-task.h"

#include <atomic>
#include <functional>
#include <mutex>
#include <utility>

namespace ggml_lf {

// The prompt that a conversation's next request starts with, if it sends the reply's reasoning back and if it does not.
struct next_turn_tokens {
    server_tokens echoed;
    server_tokens bare;
};

// It is told whether a limit ended the reply, and gives no tokens where it cannot foresee the next turn.
using next_turn_renderer = std::function<next_turn_tokens(bool was_cut)>;

// A task that reads a next turn names the request that it follows.
inline bool is_guess(const server_task * task) {
    return task && task->type == SERVER_TASK_TYPE_COMPLETION && task->id_target != -1;
}

class offered_turns {
public:
    static inline std::atomic<bool> are_wanted{ false };

    static void offer(int task, next_turn_renderer render) {
        const std::lock_guard<std::mutex> lock(mutex);
        by_task[task] = std::move(render);
    }

    static std::map<int, next_turn_renderer> take() {
        const std::lock_guard<std::mutex> lock(mutex);
        return std::exchange(by_task, {});
    }

private:
    static inline std::mutex                        mutex;
    static inline std::map<int, next_turn_renderer> by_task;
};

} // namespace ggml_lf
