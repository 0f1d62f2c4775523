#pragma once

// Stock's own matmul on one thread, which the CPU's first-use check times our kernels against.

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "ggml-lf.h"

// The buffer type that llama would load the node's weights into.
static inline ggml_backend_buffer_type_t ggml_lf_best_buffer_type(struct ggml_tensor * node) {
    ggml_backend_reg_t reg    = ggml_backend_cpu_reg();
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(reg, 0);

    const ggml_backend_dev_get_extra_bufts_t extras =
            (ggml_backend_dev_get_extra_bufts_t) ggml_backend_reg_get_proc_address(
                    reg, "ggml_backend_dev_get_extra_bufts");
    for (ggml_backend_buffer_type_t * type = extras ? extras(device) : NULL; type && *type; type++) {
        node->src[0]->buffer = ggml_backend_buft_alloc_buffer(*type, 0);
        const bool fits      = ggml_backend_dev_supports_op(device, node);
        ggml_backend_buffer_free(node->src[0]->buffer);
        node->src[0]->buffer = NULL;
        if (fits) {
            return *type;
        }
    }
    return ggml_backend_cpu_buffer_type();
}

static inline void ggml_lf_run_rival(const struct ggml_lf_cpu_rival * rival) {
    ggml_backend_graph_compute((ggml_backend_t) rival->backend, (struct ggml_cgraph *) rival->graph);
}

static inline void ggml_lf_with_rival(enum ggml_type type, const uint8_t * weights, const float * input,
        const int64_t * sizes, void (*visit)(void *, const struct ggml_lf_cpu_rival *), void * state) {
    const struct ggml_init_params room = { 4 * ggml_tensor_overhead() + ggml_graph_overhead_custom(4, false), NULL,
        true };

    struct ggml_context * stored   = ggml_init(room);
    struct ggml_context * computed = ggml_init(room);
    struct ggml_tensor *  node     = ggml_mul_mat(computed, ggml_new_tensor_2d(stored, type, sizes[0], sizes[1]),
                 ggml_new_tensor_2d(computed, GGML_TYPE_F32, sizes[0], sizes[2]));
    struct ggml_cgraph *  graph    = ggml_new_graph_custom(computed, 4, false);
    ggml_build_forward_expand(graph, node);

    ggml_backend_buffer_t matrix  = ggml_backend_alloc_ctx_tensors_from_buft(stored, ggml_lf_best_buffer_type(node));
    ggml_backend_buffer_t tokens  = ggml_backend_alloc_ctx_tensors_from_buft(computed, ggml_backend_cpu_buffer_type());
    ggml_backend_t        backend = ggml_backend_cpu_init();
    if (matrix && tokens && backend) {
        ggml_backend_tensor_set(node->src[0], weights, 0, ggml_nbytes(node->src[0]));
        ggml_backend_tensor_set(node->src[1], input, 0, ggml_nbytes(node->src[1]));
        ggml_backend_cpu_set_n_threads(backend, 1);
        const struct ggml_lf_cpu_rival rival = { node, backend, graph, ggml_lf_run_rival };
        visit(state, &rival);
    }
    ggml_backend_free(backend);
    ggml_backend_buffer_free(tokens);
    ggml_backend_buffer_free(matrix);
    ggml_free(computed);
    ggml_free(stored);
}
