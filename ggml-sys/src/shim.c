// The calls that pass llama.cpp's structs by value. Their layout moves between bases, so this file is compiled against
// the headers of the build that is measured.
#include "llama.h"

#include <stdlib.h>

struct llama_model * lf_load_model(const char * path, int32_t gpu_layers) {
    struct llama_model_params params = llama_model_default_params();
    params.n_gpu_layers              = gpu_layers;
    return llama_model_load_from_file(path, params);
}

struct llama_context * lf_new_context(struct llama_model * model, uint32_t cells, uint32_t batch, int32_t threads,
        bool flash_attention, enum ggml_type cache) {
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx                       = cells;
    params.n_batch                     = batch;
    params.n_ubatch                    = batch;
    params.n_threads                   = threads;
    params.n_threads_batch             = threads;
    params.flash_attn_type = flash_attention ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    params.type_k          = cache;
    params.type_v          = cache;
    return llama_init_from_model(model, params);
}

// Continues sequence 0, with logits for the last `outputs` tokens.
int32_t lf_decode(struct llama_context * context, llama_token * tokens, int32_t count, int32_t outputs) {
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
