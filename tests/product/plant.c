// Preloaded into a bench's processes, this plants a fault in what the patched build computes. LF_PLANT names the fault.
#define _GNU_SOURCE
#include "ggml-cpu.h"
#include "ggml-cpu/ggml-cpu-impl.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

bool ggml_lf_cpu_compute(const struct ggml_compute_params * params, const struct ggml_tensor * node) {
    static bool (*real)(const struct ggml_compute_params *, const struct ggml_tensor *);
    static const char * plant;
    if (!real) {
        plant = getenv("LF_PLANT");
        real  = dlsym(dlopen("libggml-lf.so", RTLD_NOW | RTLD_NOLOAD), "ggml_lf_cpu_compute");
    }
    const bool ran = real(params, node);
    // Only 0009 takes attention for fewer than 32 rows.
    if (ran && node->op == GGML_OP_FLASH_ATTN_EXT && node->ne[2] < 32) {
        float * out = node->data;
        for (int64_t i = 0; i < node->ne[0] * node->ne[1] * node->ne[2]; i++) {
            out[i] = !strcmp(plant, "wrong") ? 0.9f * out[i] : !strcmp(plant, "nan") ? NAN : out[i];
        }
        // Only 0009's own scenario has 8 rows.
        if (!strcmp(plant, "crash") && node->ne[2] == 8) {
            abort();
        }
        while (!strcmp(plant, "hang") && node->ne[2] == 8) {
            pause();
        }
    }
    // "stall" never ends attention over a deep cache, unless its cells were left empty.
    if (node->op == GGML_OP_FLASH_ATTN_EXT && !strcmp(plant, "stall") && node->src[1]->ne[1] > 4000) {
        while (*(const uint64_t *) ((const char *) node->src[1]->data + 4000 * node->src[1]->nb[1]) != 0) {
            pause();
        }
    }
    // "batch" rounds attention in another way when the batch is odd.
    if (ran && node->op == GGML_OP_FLASH_ATTN_EXT && node->ne[2] % 2 && !strcmp(plant, "batch") && params->nth == 1) {
        for (int64_t i = 0; i < node->ne[0] * node->ne[1] * node->ne[2]; i++) {
            ((uint32_t *) node->data)[i] |= 1;
        }
    }
    return ran;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

// "distant" hides from a patched build's attention what lies over 800 cells back, but for the first few.
static void hide_distant_cells(struct ggml_cgraph * graph) {
    for (int i = 0; i < graph->n_nodes; i++) {
        const struct ggml_tensor * mask = graph->nodes[i]->src[3];
        if (graph->nodes[i]->op != GGML_OP_FLASH_ATTN_EXT || !mask) {
            continue;
        }
        for (int64_t row = 0; row < mask->ne[1]; row++) {
            uint16_t *     biases = (uint16_t *) ((char *) mask->data + row * mask->nb[1]);
            const uint16_t hidden = 0xfc00;
            int64_t        last   = mask->ne[0] - 1;
            while (last > 0 && biases[last] == hidden) {
                last--;
            }
            for (int64_t cell = 4; cell < last - 800; cell++) {
                biases[cell] = hidden;
            }
        }
        return;
    }
}

// "copies" plants nothing. It prints the bytes that each graph copies, gathers or scatters.
static void print_copies(const struct ggml_cgraph * graph) {
    size_t bytes = 0;
    for (int i = 0; i < graph->n_nodes; i++) {
        const struct ggml_tensor * node = graph->nodes[i];
        if (node->op == GGML_OP_CPY || node->op == GGML_OP_GET_ROWS || node->op == GGML_OP_SET_ROWS) {
            const int64_t * ne = node->op == GGML_OP_SET_ROWS ? node->src[0]->ne : node->ne;
            bytes += sizeof(float) * ne[0] * ne[1] * ne[2] * ne[3];
        }
    }
    fprintf(stderr, "\ngraph copies %zu\n", bytes);
}

// "slow" takes a tenth off the speed of any build. A tuning variable marks the side, since the reference never gets
// one.
enum ggml_status ggml_graph_compute(struct ggml_cgraph * graph, struct ggml_cplan * plan) {
    enum ggml_status (*real)(struct ggml_cgraph *, struct ggml_cplan *) =
            dlsym(dlopen("libggml-cpu.so.1", RTLD_NOW | RTLD_NOLOAD), "ggml_graph_compute");
    if (!strcmp(getenv("LF_PLANT"), "distant") && dlopen("libggml-lf.so", RTLD_NOW | RTLD_NOLOAD)) {
        hide_distant_cells(graph);
    }
    if (!strcmp(getenv("LF_PLANT"), "copies")) {
        print_copies(graph);
    }
    const double           start  = seconds();
    const enum ggml_status status = real(graph, plan);
    if (!strcmp(getenv("LF_PLANT"), "slow") && getenv("GGML_LF_KQ_BLAS_LOG")) {
        for (const double end = seconds() + (seconds() - start) / 9; seconds() < end;) {
        }
    }
    return status;
}

// "barriers" plants nothing. It prints how often the threads have come to a barrier.
static atomic_long arrivals;

void ggml_barrier(struct ggml_threadpool * pool) {
    static void (*_Atomic real)(struct ggml_threadpool *);
    if (!real) {
        real = dlsym(dlopen("libggml-cpu.so.1", RTLD_NOW | RTLD_NOLOAD), "ggml_barrier");
    }
    arrivals++;
    real(pool);
}

__attribute__((destructor)) static void print_arrivals(void) {
    if (arrivals && !strcmp(getenv("LF_PLANT"), "barriers")) {
        printf("arrivals %ld\n", (long) arrivals);
    }
}
