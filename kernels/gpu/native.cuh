// All that a plain C++ compiler cannot read: the launch syntax, PTX, and the calls that the base has no common name
// for. The host shim has its own version of this file.
#pragma once

#include "../common.cuh"

#if defined(GGML_USE_HIP)
#define LF_RUNTIME(name) hip##name
#else
#define LF_RUNTIME(name) cuda##name
#endif

namespace ggml_lf::gpu {

template <typename... Parameters, typename... Arguments>
void launch(
        void (*kernel)(Parameters...), dim3 blocks, int threads, cudaStream_t stream, const Arguments &... arguments) {
    kernel<<<blocks, threads, 0, stream>>>(arguments...);
}

// The host shim leaves this gap after each scratch array, and checks that nothing between `end` and `next` is written.
constexpr size_t GUARD_BYTES = 0;
inline void      guard_gap(char * /*end*/, char * /*next*/) {}

#if defined(__CUDA_ARCH__) && !defined(GGML_USE_HIP)
namespace ptx {

__device__ __forceinline__ uint16_t cvt_e4m3x2(float high, float low) {
    uint16_t pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}

#define LF_MMA(name, shape_and_types, Sum, constraint)                                                                 \
    __device__ __forceinline__ void name(Sum & d0, Sum & d1, Sum & d2, Sum & d3, uint4 a, uint2 b) {                   \
        asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"     \
                : constraint(d0), constraint(d1), constraint(d2), constraint(d3)                                       \
                : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));                                         \
    }

LF_MMA(mma_f16, "m16n8k16.row.col.f32.f16.f16.f32", float, "+f")
LF_MMA(mma_s8, "m16n8k32.row.col.s32.s8.s8.s32", int, "+r")
LF_MMA(mma_e4m3, "m16n8k32.row.col.f32.e4m3.e4m3.f32", float, "+f")

#undef LF_MMA

} // namespace ptx
#endif

} // namespace ggml_lf::gpu
