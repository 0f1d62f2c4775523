// Patch 0005. Its code.rs defines this.
#pragma once

#include <cstdint>

extern "C" bool ggml_lf_must_reserve(int64_t needed_nodes, int64_t reserved_nodes);
