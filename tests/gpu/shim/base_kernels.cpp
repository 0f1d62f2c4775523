// The base's own GPU code on the shim. The test copies these files from the patched tree.
#include "common.cuh"

// What they use of the real common.cuh.
#define NO_DEVICE_CODE __trap()

constexpr int ggml_cuda_get_physical_warp_size() { return WARP_SIZE; }
inline void   ggml_cuda_pdl_sync() {}

template <typename T>
T ggml_cuda_shfl_xor(T value, int distance, int) {
    return shim::shuffle_xor(value, distance);
}

template <int WIDTH>
float warp_reduce_sum(float value) {
    for (int distance = WIDTH / 2; distance > 0; distance /= 2) {
        value += shim::shuffle_xor(value, distance);
    }
    return value;
}

inline uint3    init_fastdiv_values(uint32_t divisor) { return { divisor, 0, 0 }; }
inline uint32_t fastdiv(uint32_t number, uint3 by) { return number / by.x; }
inline uint32_t fastmodulo(uint32_t number, uint3 by) { return number % by.x; }

struct ggml_cuda_kernel_launch_params {
    dim3 blocks, threads;
    ggml_cuda_kernel_launch_params(dim3 blocks, dim3 threads, int, cudaStream_t) : blocks(blocks), threads(threads) {}
};

template <typename Kernel, typename... Arguments>
void ggml_cuda_kernel_launch(Kernel kernel, const ggml_cuda_kernel_launch_params & grid, Arguments... arguments) {
    shim::run_grid(grid.blocks, grid.threads, [&] { kernel(arguments...); });
}

#include "gated_delta_net.cu"

bool ggml_cuda_gdn_mma_launch(int, const ggml_cuda_gdn_mma_args &, cudaStream_t) { return false; }

#include "argmax.kernel"

SHIM_EXPORT int32_t shim_base_argmax(const float * row, int64_t columns, int threads) {
    int32_t place = -1;
    shim::run_grid(1, threads, [&] { argmax_f32(row, &place, columns); });
    return place;
}

#if defined(GGML_USE_HIP)
#define AMD_WMMA_AVAILABLE
#endif

#pragma GCC diagnostic ignored "-Wnarrowing"
#include "mma.tiles"

// Multiplies a[16][32] by the transpose of b[16][32] on the shim's int8 instruction, with each element where mma.cuh
// puts it.
SHIM_EXPORT void shim_base_tiles_multiply(const int * a, const int * b, int * out) {
    shim::run_grid(1, WARP_SIZE, [&] {
        // The f16 tile is the one that says where an operand's 32-bit words lie.
        const auto words = [](auto tile, const int * from) {
            std::array<uint32_t, tile.ne> held;
            for (int l = 0; l < tile.ne; l++) {
                held[l] = from[tile.get_i(l) * 8 + tile.get_j(l)];
            }
            return held;
        };
        const auto left = words(tile<16, 8, half2>{}, a);
#if defined(GGML_USE_HIP)
        using pair               = std::array<uint32_t, 2>;
        const auto         right = words(tile<16, 8, half2>{}, b);
        std::array<int, 8> sums  = {};
        for (int i : { 0, 2 }) {
            sums = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(
                    true, pair{ left[i], left[i + 1] }, true, pair{ right[i], right[i + 1] }, sums, false);
        }
        // The base's result is the transpose of its operands' tile.
        for (int l = 0; l < 8; l++) {
            out[tile<16, 16, int>::get_j(l) * 16 + tile<16, 16, int>::get_i(l)] = sums[l];
        }
#else
        for (int first : { 0, 8 }) {
            const auto       right = words(tile<8, 8, half2>{}, b + first * 8);
            tile<16, 8, int> sums;
            ggml_lf::gpu::ptx::mma_s8(sums.x[0], sums.x[1], sums.x[2], sums.x[3],
                { left[0], left[1], left[2], left[3] },
                { right[0], right[1] });
            for (int l = 0; l < 4; l++) {
                out[sums.get_i(l) * 16 + first + sums.get_j(l)] = sums.x[l];
            }
        }
#endif
    });
}
