// Between libggml-lf, which decides, and the GPU backend, which computes. ggml-lf/runtime/src/gpu/abi.rs is its other side.
#pragma once

#include "ggml.h"

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum ggml_lf_gpu_status {
    GGML_LF_GPU_DONE,
    GGML_LF_GPU_NO_MEMORY,
    GGML_LF_GPU_NO_LIBRARY,
    GGML_LF_GPU_NO_ALGORITHM,
    GGML_LF_GPU_TABLE_REFUSED,
    GGML_LF_GPU_NOT_EXACT,
    // The call needs a first-time step that a graph cannot capture.
    GGML_LF_GPU_CAPTURING,
    GGML_LF_GPU_FAILED,
};

// How a matmul becomes a GEMM. The other paths ignore it.
struct ggml_lf_gpu_plan {
    // The most weight rows that are converted at once.
    int32_t chunk_rows;
    // The input channels that get a residual term. Each adds two columns.
    int32_t keep;
    bool    is_fp8;
    bool    is_direct;
    bool    compares_conversions;
};

// Work on one stream. A null `path` means stock's kernels.
struct ggml_lf_gpu_work {
    const char *                 path;
    struct ggml_tensor * const * nodes;
    int32_t                      n_nodes;
    struct ggml_lf_gpu_plan      plan;
};

#define GGML_LF_GPU_LAYOUT { \
    sizeof(struct ggml_tensor), \
    offsetof(struct ggml_tensor, ne), \
    offsetof(struct ggml_tensor, op), \
    offsetof(struct ggml_tensor, flags), \
    offsetof(struct ggml_tensor, src), \
    offsetof(struct ggml_tensor, data), \
    offsetof(struct ggml_tensor, name), \
    sizeof(struct ggml_lf_gpu_work), \
    GGML_TENSOR_FLAG_COMPUTE, \
}

struct ggml_lf_gpu_host {
    size_t       size;
    size_t       layout[9];
    enum ggml_op mul_mat;
    enum ggml_op mul_mat_id;
    enum ggml_op flash_attn_ext;
    enum ggml_op gated_delta_net;
    enum ggml_lf_gpu_status (*run)(void * call, const struct ggml_lf_gpu_work * work);
    // Milliseconds from a cold cache, or NaN.
    float (*time)(void * call, const struct ggml_lf_gpu_work * work);
    // Sets every bit of a result.
    void  (*erase)(void * call, const struct ggml_tensor * node);
    void  (*read)(void * call, const struct ggml_tensor * node, float * to);
    bool  (*is_capturing)(void * call);
    bool  (*is_quantized)(enum ggml_type type);
    const char * (*type_name)(enum ggml_type type);
};

struct ggml_lf_gpu_device {
    // As in gfx1201 or sm_90: the newest target that the GPU runs and the build has.
    const char * target;
    // The model and the driver.
    const char * description;
};

// A GEMM as the library sees it.
struct ggml_lf_gpu_gemm {
    uint64_t library_version;
    int32_t  gpu;
    int32_t  rows;
    int32_t  tokens;
    int32_t  columns;
    bool     is_fp8;
};

#define GGML_LF_GPU_ALGORITHMS 16

void ggml_lf_gpu_attach(const struct ggml_lf_gpu_host * host, const struct ggml_lf_gpu_device * gpus, int32_t n_gpus);
// How many of the leading nodes a patch computed.
int32_t ggml_lf_gpu_compute(void * call, int32_t gpu, struct ggml_tensor * const * nodes, int32_t n_nodes);
void ggml_lf_gpu_order_graph(int32_t gpu, struct ggml_tensor ** nodes, int32_t n_nodes);
// A place in the library's list of algorithms, or -1 if the user's table is refused. `time` gives NaN past the list's end.
int32_t ggml_lf_gpu_algorithm(const struct ggml_lf_gpu_gemm * gemm, float (*time)(void * with, int32_t place), void * with);
void ggml_lf_gpu_note_conversions(const struct ggml_tensor * weights, uint32_t bytes_that_differ);

#ifdef __cplusplus
}
#endif
