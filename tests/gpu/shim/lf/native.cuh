// Stands in for the runtime's file of this name. instructions.h has the PTX.
#pragma once

#include "../common.cuh"

#define LF_RUNTIME(name) cuda##name

namespace ggml_lf::gpu {

template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), dim3 blocks, int threads, cudaStream_t, const Arguments &... arguments) {
    shim::value("last error") |= shim::value("refused launch");
    if (shim::does_work(shim::value("slow") ? 1000 : 1) && !shim::value("refused launch")) {
        shim::value("launches")++;
        shim::run_grid(blocks, threads, [&] { kernel(arguments...); });
    }
}

} // namespace ggml_lf::gpu
