// Patch 0008. Says which GLU nodes may overwrite their gate.
#pragma once

#include "ggml-lf/glu-in-place.h"

// Every backend reads an element of the gate before it writes that element of the result. With one tensor for both
// halves, a row of the result would overwrite a row that another thread has yet to read.
static inline bool ggml_lf_glu_may_take_gate(const struct ggml_tensor * node) {
    return node->op == GGML_OP_GLU && node->src[1] != NULL && node->src[0]->view_src == NULL && ggml_lf_glu_is_on();
}
