// Loads and stores of the recurrent state that can bypass the cache.
#pragma once

#include "ggml-lf/gdn-anchoring.h"
#include "port.cuh"

namespace ggml_lf::gpu {

// The choice rides in the sign of the kernel's count of snapshots, which is at least 1, so that no signature changes.
inline int with_hints(int snapshots) { return ggml_lf_gdn_takes_hints() ? -snapshots : snapshots; }

LF_DEVICE bool take_hints(int & snapshots) {
    const bool has_hints = snapshots < 0;
    snapshots            = has_hints ? -snapshots : snapshots;
    return has_hints;
}

// Without this, LLVM merges the two branches' accesses into one, and drops the hint.
LF_DEVICE void keep_branch() { asm volatile(""); }

LF_DEVICE float load_state(const float * from, bool has_hints) {
    if (!has_hints) {
        return *from;
    }
#if defined(GGML_USE_HIP)
    keep_branch();
    const float value = __builtin_nontemporal_load(from);
    keep_branch();
    return value;
#else
    return __ldcs(from);
#endif
}

LF_DEVICE void store_state(float * to, float value, bool has_hints) {
    if (!has_hints) {
        *to = value;
        return;
    }
#if defined(GGML_USE_HIP)
    keep_branch();
    __builtin_nontemporal_store(value, to);
    keep_branch();
#else
    __stcs(to, value);
#endif
}

} // namespace ggml_lf::gpu
