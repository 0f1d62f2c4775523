// Stands in for the runtime's file of this name. instructions.h has the PTX.
#pragma once

#include "../faults.h"

#define LF_RUNTIME(name) cuda##name

namespace ggml_lf::gpu {

template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), dim3 blocks, int threads, cudaStream_t, Arguments... arguments) {
    shim::value("last error") |= shim::value("refused launch");
    if (shim::does_work(shim::value("slow") ? 1000 : 1) && !shim::value("refused launch")) {
        shim::value("launches")++;
        (shim::plant_fault(arguments, 0), ...);
        shim::run_grid(blocks, threads, [&] { kernel(arguments...); });
        (shim::spoil_result(arguments, 0), ...);
        shim::check_gaps();
    }
}

constexpr size_t GUARD_BYTES = 1;

inline void guard_gap(char * end, char * next) {
    memset(end, 0xff, next - end);
    shim::gaps[end] = next;
}

} // namespace ggml_lf::gpu
