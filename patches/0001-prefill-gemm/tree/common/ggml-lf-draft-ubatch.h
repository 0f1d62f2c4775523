// Patch 0001. Its code.rs defines this.
#pragma once

#include <cstdint>

extern "C" int32_t ggml_lf_draft_ubatch(int32_t n_ubatch);
