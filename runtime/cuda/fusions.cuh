// The nodes that stock may fuse with a patch's matmuls. A patch that takes the matmuls prevents that, so a fair timing
// runs these nodes on both sides: fused for stock, and after the patch's kernel for ours.
#pragma once

#include "backend.cuh"
#include "stream.cuh"

#include <algorithm>

namespace ggml_lf::gpu {

class fusable_nodes {
public:
    // The patch takes the first `taken` nodes of `rest`.
    fusable_nodes(backend & gpu, const ggml_cgraph & rest, int taken) : gpu(gpu), graph(rest) {
        graph.n_nodes = taken;
        for (int i = taken; graph.nodes[0]->op == GGML_OP_MUL_MAT && i < std::min(rest.n_nodes, taken + REACH); i++) {
            const ggml_tensor * node = graph.nodes[i];
            if (!(node->flags & GGML_TENSOR_FLAG_COMPUTE)) {
                break;
            } else if (node->op == GGML_OP_ADD || node->op == GGML_OP_MUL || node->op == GGML_OP_GLU) {
                if (!is_before(i, node->src[0]) && !is_before(i, node->src[1])) {
                    break;
                }
                graph.n_nodes = i + 1;
            } else if (node->op != GGML_OP_MUL_MAT || node->src[1] != graph.nodes[0]->src[1]) {
                break;
            }
        }
        std::for_each(
                graph.nodes + taken, graph.nodes + graph.n_nodes, [&](const ggml_tensor * node) { save_under(node); });
    }

    fusable_nodes(const fusable_nodes &) = delete;

    ~fusable_nodes() {
        for (const auto & [place, bytes] : saved) {
            copy_to_device(gpu, place, bytes.data(), bytes.size());
        }
    }

    // From node `first` on, as the base's own loop does.
    bool compute(const ggml_lf_cuda_stock & stock, int first) {
        for (int i = first; i < graph.n_nodes; i++) {
            const int fused = stock.fuse(&gpu, &graph, i);
            if (fused == 0 && !stock.compute(gpu, graph.nodes[i])) {
                return false;
            }
            i += fused;
        }
        return true;
    }

private:
    // The longest fusion is two matmuls, each with a scale and a bias, and their GLU.
    static constexpr int REACH = 6;

    backend &                                         gpu;
    ggml_cgraph                                       graph;
    std::vector<std::pair<void *, std::vector<char>>> saved;

    bool is_before(int end, const ggml_tensor * tensor) const {
        return std::count(graph.nodes, graph.nodes + end, tensor) > 0;
    }

    static bool overlap(const ggml_tensor * a, const ggml_tensor * b) {
        const auto start = [](const ggml_tensor * of) { return reinterpret_cast<uintptr_t>(of->data); };
        return start(a) < start(b) + ggml_nbytes(b) && start(b) < start(a) + ggml_nbytes(a);
    }

    // A later node may have been given the memory of an input, which the real run still needs.
    void save_under(const ggml_tensor * later) {
        for (int i = 0; i < graph.n_nodes; i++) {
            for (const ggml_tensor * source : graph.nodes[i]->src) {
                if (source && !is_before(i, source) && overlap(source, later)) {
                    std::vector<char> & bytes = saved.emplace_back(later->data, ggml_nbytes(later)).second;
                    return copy_to_host(gpu, bytes.data(), later->data, bytes.size());
                }
            }
        }
    }
};

} // namespace ggml_lf::gpu
