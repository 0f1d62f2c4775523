// The part of libggml-lf that all patches share. ggml-lf/runtime/src/abi.rs defines it.
#pragma once

#include "ggml.h"

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_compute_params;
struct ggml_threadpool;

// What the library's bindings assume. It compares these at load, and runs no kernel if one differs.
#define GGML_LF_LAYOUT { \
    sizeof(struct ggml_tensor), \
    offsetof(struct ggml_tensor, ne), \
    offsetof(struct ggml_tensor, op), \
    offsetof(struct ggml_tensor, flags), \
    offsetof(struct ggml_tensor, src), \
    offsetof(struct ggml_tensor, data), \
    offsetof(struct ggml_tensor, extra), \
    sizeof(struct ggml_compute_params), \
    offsetof(struct ggml_compute_params, wdata), \
    offsetof(struct ggml_compute_params, threadpool), \
    offsetof(struct ggml_compute_params, use_ref), \
    GGML_TENSOR_FLAG_COMPUTE, \
}

struct ggml_lf_cpu_host {
    size_t       size;
    size_t       layout[12];
    enum ggml_op mul_mat;
    enum ggml_op mul_mat_id;
    enum ggml_op flash_attn_ext;
    void (*barrier)(struct ggml_threadpool * threadpool);
    void (*compute_forward)(struct ggml_compute_params * params, struct ggml_tensor * node);
};

void ggml_lf_attach_cpu(const struct ggml_lf_cpu_host * host);

// The traits that mark weights as repacked by 8 rows and 8 bytes.
void ggml_lf_note_interleaved(const void * q4_0, const void * q4_k, const void * iq4_nl, const void * mxfp4);
// Call this before the first context is made.
void ggml_lf_note_drafts(bool drafts);
// The first call writes the start-up log.
void ggml_lf_note_context(bool flash_attention, enum ggml_type type_k, enum ggml_type type_v, bool has_gpu);

size_t ggml_lf_cpu_work_size(int n_threads, const struct ggml_tensor * node);
// True if a patch computed the node.
bool   ggml_lf_cpu_compute(const struct ggml_compute_params * params, const struct ggml_tensor * node);
// How many of the leading nodes a patch computed together: none, or two or more.
int    ggml_lf_cpu_compute_group(const struct ggml_compute_params * params, struct ggml_tensor * const * nodes, int n_nodes);
void   ggml_lf_cpu_order_graph(struct ggml_tensor ** nodes, int n_nodes);

void ggml_lf_write_metrics(void (*write)(void * to, const char * text, size_t size), void * to);

#ifdef __cplusplus
}
#endif
