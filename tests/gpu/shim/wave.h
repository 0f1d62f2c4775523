// A GPU on one host thread: each lane is a fiber, and a wave's 32 lanes meet at each shuffle and matrix instruction.
//
// A wave runs as far as it can before the next one starts, so a missing barrier gives a wrong result. Blocks and waves
// run in a shuffled order, and a block's shared memory starts as NaNs.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

constexpr int WAVE = 32;

extern int this_lane;

void run_grid(dim3 blocks, dim3 threads, const std::function<void()> & kernel);
void meet_wave();
// Whether any thread of the block passed true.
bool meet_block(bool vote);

// Each lane gives one input, and `all` makes every lane's output from them.
template <typename Out, typename In, typename All>
Out together(const In & in, All all) {
    static In  inputs[WAVE];
    static Out outputs[WAVE];
    inputs[this_lane] = in;
    meet_wave();
    // Lane 0 goes on first, and cannot get here again before the others have read.
    if (this_lane == 0) {
        all(inputs, outputs);
    }
    return outputs[this_lane];
}

template <typename T>
T shuffle_xor(T value, int distance) {
    return together<T>(value, [=](const T * in, T * out) {
        for (int lane = 0; lane < WAVE; lane++) {
            out[lane] = in[lane ^ distance];
        }
    });
}

} // namespace shim
