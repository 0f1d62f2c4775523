// What tests call, and what makes the shim the GPU of a CPU build that it is preloaded into.
#include "gated_delta_net.cuh"
#include "ggml-cpu.h"
#include "ggml-cpu/ggml-cpu-impl.h"
#include "lf/backend.cuh"
#include "lf/stream.cuh"

extern "C" bool ggml_lf_gdn_takes_hints();

namespace ggml_lf::gpu {
#define GGML_LF_PATH(name) status name(backend & gpu, const work & work);
#include "ggml-lf-paths.h"
#undef GGML_LF_PATH
}

// SHIM_GPUS lists compute capabilities as the base has them, such as "0x1201 0x1100" or "900".
const ggml_cuda_device_info & ggml_cuda_info() {
    static const ggml_cuda_device_info info = [] {
        ggml_cuda_device_info found = {};
        std::istringstream    list(getenv("SHIM_GPUS") ? getenv("SHIM_GPUS") : SHIM_DEFAULT_GPU);
        for (std::string cc; list >> cc; found.device_count++) {
            found.devices.push_back({ std::stoi(cc, nullptr, 0), 4, WARP_SIZE });
        }
        return found;
    }();
    return info;
}

namespace {

ggml_backend_cuda_context & context() {
    static ggml_backend_cuda_context contexts[2] = { { 0 }, { 1 } };
    ggml_backend_cuda_context &      chosen      = contexts[shim::value("gpu")];
    chosen.curr_stream_no = shim::value("stream");
    return chosen;
}

// The base's GPU kernel where the shim has it, else its CPU one.
bool stock(ggml_backend_cuda_context & gpu, ggml_tensor * node) {
    if (!shim::does_work(shim::is_timing && shim::value("slow") && ggml_lf_gdn_takes_hints() ? 1000 : 100)) {
        return true;
    }
    if (node->op == GGML_OP_GATED_DELTA_NET) {
        ggml_cuda_op_gated_delta_net(gpu, node);
        return true;
    }
    ggml_cgraph graph = {};
    graph.size = graph.n_nodes = 1;
    graph.nodes = &node;
    ggml_cplan           plan = ggml_graph_plan(&graph, 1, nullptr);
    std::vector<uint8_t> work(plan.work_size);
    plan.work_data = work.data();
    plan.use_ref   = true;
    return ggml_graph_compute(&graph, &plan) == GGML_STATUS_SUCCESS;
}

const ggml_tensor * computed_alone;

} // namespace

SHIM_EXPORT long * shim_value(const char * name) {
    return &shim::value(name);
}

// One path, with no question to libggml-lf and no first-use check.
SHIM_EXPORT ggml_lf_gpu_status shim_run(const ggml_lf_gpu_work * work) {
#define GGML_LF_PATH(name) if (!strcmp(work->path, #name)) { return ggml_lf::gpu::name(context(), *work); }
#include "ggml-lf-paths.h"
    GGML_ABORT("there is no such path");
}

SHIM_EXPORT void shim_stock(ggml_tensor * node) {
    stock(context(), node);
}

// A graph, as the hooked backend runs it.
SHIM_EXPORT void shim_compute(ggml_tensor ** nodes, int n_nodes) {
    ggml_lf_cuda_attach();
    ggml_lf_gpu_order_graph(context().device, nodes, n_nodes);
    for (int i = 0; i < n_nodes;) {
        const int computed = ggml_lf_cuda_compute(context(), nodes + i, n_nodes - i, stock);
        GGML_ASSERT(computed > 0 || stock(context(), nodes[i]));
        CUDA_CHECK(cudaGetLastError());
        i += std::max(computed, 1);
    }
}

SHIM_EXPORT void shim_release() {
    ggml_lf_cuda_release(context());
}

// Preloaded, these take the place of libggml-lf's, so the CPU backend's ops go to the GPU patches. It needs one thread.

SHIM_EXPORT void ggml_lf_cpu_order_graph(ggml_tensor ** nodes, int n_nodes) {
    ggml_lf_cuda_attach();
    ggml_lf_gpu_order_graph(0, nodes, n_nodes);
}

SHIM_EXPORT int ggml_lf_cpu_compute_group(const ggml_compute_params * params, ggml_tensor * const * nodes, int n_nodes) {
    if (params->use_ref) {
        return 0;
    }
    GGML_ASSERT(params->nth == 1);
    const int computed = ggml_lf_cuda_compute(context(), nodes, n_nodes, stock);
    computed_alone = computed == 1 ? nodes[0] : nullptr;
    return computed > 1 ? computed : 0;
}

SHIM_EXPORT bool ggml_lf_cpu_compute(const ggml_compute_params * params, const ggml_tensor * node) {
    return !params->use_ref && std::exchange(computed_alone, nullptr) == node;
}
