// Patch 0017. Its code.rs defines this.
#pragma once

#include <cstdint>

extern "C" uint32_t ggml_lf_graph_room(uint32_t layers);
