// The calls that pass llama.cpp's structs by value. Their layout moves between bases, so this file is compiled against
// the headers of the build that is measured.
#include "llama.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(_WIN32)
#define LF_EXPORT __declspec(dllexport)
#else
#define LF_EXPORT
#endif

// Windows finds a function only in the library that holds it, and libllama does not hold this one.
LF_EXPORT void lf_load_backends(const char * folder) { ggml_backend_load_all_from_path(folder); }

static ggml_backend_buffer_type_t buffer_type_named(const char * name) {
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
        ggml_backend_buffer_type_t type = ggml_backend_dev_buffer_type(ggml_backend_dev_get(i));
        if (type && !strcmp(ggml_backend_buft_name(type), name)) {
            return type;
        }
    }
    fprintf(stderr, "there is no buffer type %s; llama-server --list-devices names those beside CPU\n", name);
    return NULL;
}

// Each override is a pattern and a buffer type's name. The model keeps the list, so it is never freed.
LF_EXPORT struct llama_model * lf_load_model(
        const char * path, int32_t gpu_layers, const char * const (*overrides)[2], size_t count) {
    struct llama_model_tensor_buft_override * list = calloc(count + 1, sizeof(*list));
    for (size_t i = 0; list && i < count; i++) {
        list[i].pattern = overrides[i][0];
        list[i].buft    = buffer_type_named(overrides[i][1]);
        if (!list[i].buft) {
            return NULL;
        }
    }
    struct llama_model_params params = llama_model_default_params();
    params.n_gpu_layers              = gpu_layers;
    params.tensor_buft_overrides     = count > 0 ? list : NULL;
    return list ? llama_model_load_from_file(path, params) : NULL;
}

LF_EXPORT struct llama_model * lf_load_vocabulary(const char * path) {
    struct llama_model_params params = llama_model_default_params();
    params.vocab_only                = true;
    return llama_model_load_from_file(path, params);
}

static struct llama_context_params context_params(
        uint32_t cells, uint32_t batch, int32_t threads, bool flash_attention, enum ggml_type cache) {
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx                       = cells;
    params.n_batch                     = batch;
    params.n_ubatch                    = batch;
    params.n_threads                   = threads;
    params.n_threads_batch             = threads;
    params.flash_attn_type = flash_attention ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    params.type_k          = cache;
    params.type_v          = cache;
    return params;
}

LF_EXPORT struct llama_context * lf_new_context(struct llama_model * model, uint32_t cells, uint32_t batch,
        int32_t threads, bool flash_attention, enum ggml_type cache) {
    return llama_init_from_model(model, context_params(cells, batch, threads, flash_attention, cache));
}

// Continues sequence 0, with logits for the last `outputs` tokens.
LF_EXPORT int32_t lf_decode(struct llama_context * context, llama_token * tokens, int32_t count, int32_t outputs) {
    struct llama_batch batch = llama_batch_get_one(tokens, count);
    batch.logits             = calloc(count, 1);
    if (!batch.logits) {
        return -2;
    }
    for (int32_t i = count - outputs; i < count; i++) {
        batch.logits[i] = 1;
    }
    const int32_t status = llama_decode(context, batch);
    llama_synchronize(context);
    free(batch.logits);
    return status;
}

// Whole blocks of every cache type. Their number is prime, so that a cache's rows differ.
#define NOISE_VALUES (32 * 32749)

struct noise_filler {
    bool  is_first_graph;
    float values[NOISE_VALUES];
    char  converted[NOISE_VALUES * sizeof(float)];
};

static bool holds_keys_or_values(const struct ggml_tensor * tensor) {
    return tensor && !strncmp(tensor->name, "cache_", 6) &&
           (strstr(tensor->name, "k_l") || strstr(tensor->name, "v_l"));
}

// Fills each cache that the first graph writes to. Later graphs stop after one node, and their cells are still taken.
static bool fill_or_skip(struct ggml_tensor * node, bool ask, void * data) {
    struct noise_filler * filler = data;
    struct ggml_tensor *  cache  = node->view_src;
    if (filler->is_first_graph && node->op == GGML_OP_SET_ROWS && holds_keys_or_values(cache)) {
        const size_t size =
                ggml_quantize_chunk(cache->type, filler->values, filler->converted, 0, 1, NOISE_VALUES, NULL);
        for (size_t at = 0, end = ggml_nbytes(cache); at < end; at += size) {
            ggml_backend_tensor_set(cache, filler->converted, at, end - at < size ? end - at : size);
        }
    }
    return ask && !filler->is_first_graph;
}

// A context whose sequence 0 has `cells` tokens with noise for keys and values. It can be saved, but computes nothing
// more. The context keeps the filler, so that is never freed.
LF_EXPORT struct llama_context * lf_new_noise_context(struct llama_model * model, uint32_t cells, uint32_t batch,
        int32_t threads, bool flash_attention, enum ggml_type cache) {
    struct noise_filler *       filler = calloc(1, sizeof(*filler));
    llama_token *               tokens = calloc(batch, sizeof(*tokens));
    struct llama_context_params params = context_params(cells, batch, threads, flash_attention, cache);
    params.cb_eval                     = fill_or_skip;
    params.cb_eval_user_data           = filler;
    struct llama_context * context     = filler && tokens ? llama_init_from_model(model, params) : NULL;
    for (size_t i = 0; context && i < NOISE_VALUES; i++) {
        filler->values[i] = 4.0f * rand() / RAND_MAX - 2.0f;
    }
    for (uint32_t done = 0, count = 1; context && done < cells; done += count, count = batch) {
        filler->is_first_graph = done == 0;
        if (lf_decode(context, tokens, cells - done < count ? cells - done : count, 1) != 0) {
            llama_free(context);
            context = NULL;
        }
    }
    free(tokens);
    return context;
}

struct lf_watcher {
    void (*see_row)(void * state, const char * op, const char * name, const float * row, int64_t count);
    void * state;
};

static bool watch(struct ggml_tensor * node, bool ask, void * data) {
    const struct lf_watcher * watcher = data;
    if (ask) {
        // A view computes nothing, and may show a cache's other cells.
        return node->type == GGML_TYPE_F32 && node->nb[0] == sizeof(float) && !node->view_src;
    }
    for (int64_t row = 0; ggml_backend_buffer_is_host(node->buffer) && row < ggml_nrows(node); row++) {
        const int64_t plane = row / node->ne[1];
        const size_t  offset =
                row % node->ne[1] * node->nb[1] + plane % node->ne[2] * node->nb[2] + plane / node->ne[2] * node->nb[3];
        const float * values = (const float *) ((const char *) node->data + offset);
        watcher->see_row(watcher->state, ggml_op_desc(node), node->name, values, node->ne[0]);
    }
    return true;
}

// Two sequences that share one cache, as a server's slots do. `watcher` may be null.
LF_EXPORT struct llama_context * lf_new_shared_context(struct llama_model * model, uint32_t cells, int32_t threads,
        enum ggml_type cache, struct lf_watcher * watcher) {
    struct llama_context_params params = context_params(cells, cells, threads, true, cache);
    params.n_seq_max                   = 2;
    params.kv_unified                  = true;
    params.cb_eval                     = watcher ? watch : NULL;
    params.cb_eval_user_data           = watcher;
    return llama_init_from_model(model, params);
}

// Each entry is a token, its position and its sequence. Those of sequence 0 get logits.
LF_EXPORT int32_t lf_decode_entries(struct llama_context * context, const int32_t (*entries)[3], int32_t count) {
    struct llama_batch batch = llama_batch_init(count, 0, 1);
    for (int32_t i = 0; i < count; i++) {
        batch.token[i]     = entries[i][0];
        batch.pos[i]       = entries[i][1];
        batch.n_seq_id[i]  = 1;
        batch.seq_id[i][0] = entries[i][2];
        batch.logits[i]    = entries[i][2] == 0;
    }
    batch.n_tokens       = count;
    const int32_t status = llama_decode(context, batch);
    llama_synchronize(context);
    llama_batch_free(batch);
    return status;
}
