// Patch 0008. Its code.rs defines the two functions.
#pragma once

#include "ggml.h"

bool ggml_lf_glu_is_on(void);
void ggml_lf_glu_count(bool took_gate, bool has_up);

// Every backend reads an element of the gate before it writes that element of the result. With one tensor for both
// halves, a row of the result would overwrite a row that another thread has yet to read.
static inline bool ggml_lf_glu_may_take_gate(const struct ggml_tensor * node) {
    return node->op == GGML_OP_GLU && node->src[1] != NULL && node->src[0]->view_src == NULL && ggml_lf_glu_is_on();
}
