#include "wave.h"

#include "ggml.h"

#include <algorithm>
#include <link.h>
#include <numeric>
#include <random>
#include <ucontext.h>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

int this_lane;

namespace {

constexpr int MAX_THREADS = 1024;
constexpr int STACK_BYTES = 256 << 10;

enum class stop { ended, at_wave, at_block };

// ucontext only starts a fiber. Its switch makes a system call, and a kernel needs millions of them.
struct fiber {
    void * place[5];
    bool   exists;
    stop   stopped;
    dim3   index;
};

fiber   fibers[MAX_THREADS];
fiber * current;
void *  scheduler[5];
bool    votes, last_votes;

const std::function<void()> * current_kernel;

[[gnu::noinline]] void jump(void ** to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] void pause_at(stop where) {
    current->stopped = where;
    if (!__builtin_setjmp(current->place)) {
        jump(scheduler);
    }
}

void live() {
    for (;;) {
        (*current_kernel)();
        pause_at(stop::ended);
    }
}

[[gnu::noinline]] void create(fiber & lane) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = { new char[STACK_BYTES], 0, STACK_BYTES };
    makecontext(&context, live, 0);
    lane.exists = true;
    setcontext(&context);
}

[[gnu::noinline]] void resume(fiber & lane) {
    current   = &lane;
    threadIdx = lane.index;
    if (!__builtin_setjmp(scheduler)) {
        lane.exists ? jump(lane.place) : create(lane);
    }
}

stop run_wave(fiber * lanes) {
    do {
        for (this_lane = 0; this_lane < WAVE; this_lane++) {
            resume(lanes[this_lane]);
            GGML_ASSERT(
                    lanes[this_lane].stopped == lanes[0].stopped && "the lanes of a wave wait for different things");
        }
    } while (lanes[0].stopped == stop::at_wave);
    return lanes[0].stopped;
}

// 0 to count - 1.
std::vector<int> shuffled(size_t count) {
    static std::minstd_rand random;
    std::vector<int>        order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    return order;
}

// This thread's copy of the library's thread-local variables, which are the kernels' shared ones.
std::pair<char *, size_t> shared_memory() {
    static thread_local char  inside;
    std::pair<char *, size_t> found  = { &inside, 0 };
    const auto                search = [](dl_phdr_info * library, size_t, void * result) {
        auto & [place, bytes] = *static_cast<decltype(found) *>(result);
        char * start          = static_cast<char *>(library->dlpi_tls_data);
        for (int i = 0; i < library->dlpi_phnum; i++) {
            const auto & part = library->dlpi_phdr[i];
            if (part.p_type == PT_TLS && start && place >= start && place < start + part.p_memsz) {
                place = start, bytes = part.p_memsz;
            }
        }
        return int(bytes > 0);
    };
    GGML_ASSERT(dl_iterate_phdr(search, &found));
    return found;
}

void run_block(int threads) {
    do {
        const std::vector<int> waves = shuffled(threads / WAVE);
        for (const int wave : waves) {
            GGML_ASSERT(run_wave(fibers + wave * WAVE) == fibers[waves[0] * WAVE].stopped && "a wave skips a barrier");
        }
        last_votes = votes;
        votes      = false;
    } while (fibers[0].stopped == stop::at_block);
}

} // namespace

void meet_wave() { pause_at(stop::at_wave); }

bool meet_block(bool vote) {
    votes = votes || vote;
    pause_at(stop::at_block);
    return last_votes;
}

void run_grid(dim3 blocks, dim3 threads, const std::function<void()> & kernel) {
    const int count = threads.x * threads.y * threads.z;
    GGML_ASSERT(count > 0 && count % WAVE == 0 && count <= MAX_THREADS);
    GGML_ASSERT(blocks.x > 0 && blocks.y > 0 && blocks.z > 0 && blocks.y <= 65535 && blocks.z <= 65535);
    for (int i = 0; i < count; i++) {
        fibers[i].index = dim3(i % threads.x, i / threads.x % threads.y, i / threads.x / threads.y);
    }
    current_kernel                    = &kernel;
    gridDim                           = blocks;
    blockDim                          = threads;
    const auto [shared, shared_bytes] = shared_memory();
    for (const size_t i : shuffled(size_t(blocks.x) * blocks.y * blocks.z)) {
        memset(shared, 0xff, shared_bytes);
        blockIdx = dim3(i % blocks.x, i / blocks.x % blocks.y, i / blocks.x / blocks.y);
        run_block(count);
    }
}

} // namespace shim
