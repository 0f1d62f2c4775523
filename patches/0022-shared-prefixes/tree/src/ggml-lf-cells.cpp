#include "ggml-lf-cells.h"

#include "llama-kv-cache-iswa.h"
#include "llama-kv-cache.h"
#include "llama-memory-hybrid-iswa.h"
#include "llama-memory-hybrid.h"

#include <algorithm>
#include <typeinfo>

// A derived class may keep more caches, so only these very types count.
template <typename Memory>
static Memory * exactly(llama_memory_t memory) {
    return memory && typeid(*memory) == typeid(Memory) ? static_cast<Memory *>(memory) : nullptr;
}

static const llama_kv_cache_iswa * windowed_caches(llama_memory_t memory) {
    const auto * hybrid = exactly<llama_memory_hybrid_iswa>(memory);
    return hybrid ? hybrid->get_mem_attn() : exactly<llama_kv_cache_iswa>(memory);
}

static int32_t free_cells(const llama_kv_cache * cache) {
    return cache && cache->get_n_stream() == 1 ? (int32_t) (cache->get_size() - cache->get_cells(0).get_used()) : -1;
}

int32_t ggml_lf_free_cells(llama_memory_t memory) {
    if (const auto * caches = windowed_caches(memory)) {
        // The windows' cache is either large enough for every slot's window, or the size of the context.
        const bool can_fill = caches->get_swa()->get_size() >= caches->get_base()->get_size();
        return std::min(free_cells(caches->get_base()), can_fill ? free_cells(caches->get_swa()) : INT32_MAX);
    }
    const auto * hybrid = exactly<llama_memory_hybrid>(memory);
    return free_cells(hybrid ? hybrid->get_mem_attn() : exactly<llama_kv_cache>(memory));
}
