#include "blaslt.cuh"
#include "blaslt-api.cuh"

#include <cmath>
#include <map>
#include <optional>
#include <tuple>

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#define NOMINMAX
#include <windows.h>
#define LF_OPEN(file) LoadLibraryA(file)
#define LF_SYMBOL GetProcAddress
#else
#include <dlfcn.h>
#define LF_OPEN(file) dlopen(file, RTLD_NOW)
#define LF_SYMBOL dlsym
#endif

namespace ggml_lf::gpu {

#if defined(LF_LT)

namespace {

#define LF_LT_FUNCTIONS(each)                                                                                          \
    each(Create) each(Destroy) each(GetVersion) each(Matmul) each(MatmulAlgoGetHeuristic) each(MatmulDescCreate)       \
            each(MatmulDescDestroy) each(MatmulDescSetAttribute) each(MatrixLayoutCreate) each(MatrixLayoutDestroy)    \
                    each(MatmulPreferenceCreate) each(MatmulPreferenceDestroy) each(MatmulPreferenceSetAttribute)

struct library {
#define LF_DECLARE(name) decltype(&LF_LT(name)) name;
    LF_LT_FUNCTIONS(LF_DECLARE)
};

std::optional<library> open_library() {
    decltype(LF_OPEN("")) file = nullptr;
    for (const char * name : { LF_LT_FILES }) {
        file = file ? file : LF_OPEN(name);
    }
    library lt;
#define LF_FIND(name) &&(lt.name = reinterpret_cast<decltype(lt.name)>(LF_SYMBOL(file, LF_TEXT(LF_LT(name)))))
    return file LF_LT_FUNCTIONS(LF_FIND) ? std::optional<library>(lt) : std::nullopt;
}

const std::optional<library> & lt() {
    static const std::optional<library> opened = open_library();
    return opened;
}

template <typename Status>
bool ok(Status status) {
    return status == CUBLAS_STATUS_SUCCESS;
}

constexpr uint32_t F32_ONE = 0x3f800000;

using algorithm = LF_LT(MatmulAlgo_t);

// Column-major, so a row of ggml's is a column here: out = weights^T * input, the one form that both have for fp8.
struct descriptors {
    LF_LT(MatmulDesc_t) product   = nullptr;
    LF_LT(MatrixLayout_t) weights = nullptr, input = nullptr, out = nullptr;
    bool is_valid;

    explicit descriptors(const blaslt_call & call) {
        const bool is_fp8       = call.operands == GGML_LF_GPU_OPERANDS_FP8,
                   is_int8      = call.operands == GGML_LF_GPU_OPERANDS_INT8;
        const auto    type      = is_int8 ? LF_LT_TYPE(8I) : is_fp8 ? LF_LT_TYPE(8F_E4M3) : LF_LT_TYPE(16F);
        const auto    sums      = is_int8 ? LF_LT_TYPE(32I) : LF_LT_TYPE(32F);
        const int32_t transpose = CUBLAS_OP_T;
        const auto    set       = [&](auto attribute, const auto & value) {
            return ok(lt()->MatmulDescSetAttribute(product, attribute, &value, sizeof(value)));
        };
        // hipBLASLt chooses its kernels by whether the scales are set, so its heuristic needs them too.
        is_valid = ok(lt()->MatmulDescCreate(&product, is_int8 ? LF_LT_COMPUTE(32I) : LF_LT_COMPUTE(32F), sums)) &&
                   set(LF_LT_ENUM(MATMUL_DESC_TRANSA), transpose) &&
                   (!is_fp8 || set(LF_LT_ENUM(MATMUL_DESC_A_SCALE_POINTER), call.weight_scale)) &&
                   (!is_fp8 || set(LF_LT_ENUM(MATMUL_DESC_B_SCALE_POINTER), call.input_scale)) &&
                   ok(lt()->MatrixLayoutCreate(&weights, type, call.columns, call.rows, call.columns)) &&
                   ok(lt()->MatrixLayoutCreate(&input, type, call.columns, call.tokens, call.columns)) &&
                   ok(lt()->MatrixLayoutCreate(&out, sums, call.rows, call.tokens, call.out_stride));
    }

    descriptors(const descriptors &) = delete;

    ~descriptors() {
        for (const auto layout : { weights, input, out }) {
            if (layout) {
                lt()->MatrixLayoutDestroy(layout);
            }
        }
        if (product) {
            lt()->MatmulDescDestroy(product);
        }
    }
};

struct choice {
    status    outcome;
    algorithm chosen;
    // Until then `chosen` is the library's first.
    bool is_settled;
};

// A handle must not be shared across streams.
struct session {
    LF_LT(Handle_t) handle = nullptr;
    std::map<std::tuple<ggml_lf_gpu_operands, int, int, int, int>, choice> choices;

    ~session() {
        if (handle) {
            lt()->Destroy(handle);
        }
    }

    static auto shape_of(const blaslt_call & call) {
        return std::make_tuple(call.operands, call.rows, call.tokens, call.columns, call.out_stride);
    }

    uint64_t version() const {
#if defined(GGML_USE_HIP)
        int version = 0;
        lt()->GetVersion(handle, &version);
        return version;
#else
        return lt()->GetVersion();
#endif
    }

    // The heuristic may succeed and give none. Asked for more than it has, hipBLASLt searches all its kernels, slowly.
    std::vector<algorithm> algorithms(const descriptors & of, int most) const {
        LF_LT(MatmulPreference_t) preference;
        if (!of.is_valid || !ok(lt()->MatmulPreferenceCreate(&preference))) {
            return {};
        }
        const auto set = [&](auto attribute, const auto & value) {
            return ok(lt()->MatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(value)));
        };
        bool is_set = set(LF_LT_ENUM(MATMUL_PREF_MAX_WORKSPACE_BYTES), uint64_t(BLASLT_WORKSPACE));
#if !defined(GGML_USE_HIP)
        // cuBLASLt assumes 256, which is more than ggml gives a result.
        is_set = is_set && set(LF_LT_ENUM(MATMUL_PREF_MIN_ALIGNMENT_C_BYTES), uint32_t(16)) &&
                 set(LF_LT_ENUM(MATMUL_PREF_MIN_ALIGNMENT_D_BYTES), uint32_t(16));
#endif
        std::vector<LF_LT(MatmulHeuristicResult_t)> results(most);
        int                                         count = 0;
        const bool has_results = is_set && ok(lt()->MatmulAlgoGetHeuristic(handle, of.product, of.weights, of.input,
                                                   of.out, of.out, preference, most, results.data(), &count));
        lt()->MatmulPreferenceDestroy(preference);
        std::vector<algorithm> found;
        for (int i = 0; has_results && i < count; i++) {
            if (ok(results[i].state)) {
                found.push_back(results[i].algo);
            }
        }
        return found;
    }

    bool multiply(backend & gpu, const blaslt_call & call, const descriptors & of, const algorithm & with) const {
        // The factors have the sums' type.
        const uint32_t one = call.operands == GGML_LF_GPU_OPERANDS_INT8 ? 1 : F32_ONE, zero = 0;
        return of.is_valid &&
               ok(lt()->Matmul(handle, of.product, &one, call.weights, of.weights, call.input, of.input, &zero,
                       call.out, of.out, call.out, of.out, &with, call.workspace, BLASLT_WORKSPACE, gpu.stream()));
    }

    // Lets libggml-lf choose, now that the operands are there to time the candidates on.
    void settle(backend & gpu, const blaslt_call & call, const descriptors & of, choice & choice) const {
        std::vector<algorithm> candidates;
        const auto             has = [&](int place) {
            if (candidates.empty()) {
                candidates = algorithms(of, ggml_lf_gpu_most_algorithms());
            }
            return place < int(candidates.size());
        };
        auto time = [&](int place) {
            return has(place) ? milliseconds(gpu, [&] { return multiply(gpu, call, of, candidates[place]); }) : NAN;
        };
        const ggml_lf_gpu_gemm gemm  = { version(), gpu.device, call.rows, call.tokens, call.columns, call.operands };
        const int              place = ggml_lf_gpu_algorithm(
                             &gemm,
                             [](void * with, int32_t place) -> float { return (*static_cast<decltype(time) *>(with))(place); },
                             &time);
        if (place < 0 || (place > 0 && !has(place))) {
            choice.outcome = GGML_LF_GPU_TABLE_REFUSED;
        } else if (place > 0) {
            choice.chosen = candidates[place];
        }
        choice.is_settled = true;
    }
};

} // namespace

status blaslt_prepare(backend & gpu, const blaslt_call & call) {
    session &  own   = of_stream<session>(gpu);
    const auto known = own.choices.find(session::shape_of(call));
    if (known != own.choices.end() && (known->second.is_settled || known->second.outcome != GGML_LF_GPU_DONE)) {
        return known->second.outcome;
    }
    // hipBLASLt ends the process if the allocation for a handle fails, as it does during a capture.
    if (is_capturing(gpu)) {
        return GGML_LF_GPU_CAPTURING;
    }
    if (!lt()) {
        return GGML_LF_GPU_NO_LIBRARY;
    }
    if (!own.handle && !has_room(0)) {
        return GGML_LF_GPU_NO_MEMORY;
    }
    if (!own.handle && !ok(lt()->Create(&own.handle))) {
        own.handle = nullptr;
        return GGML_LF_GPU_NO_LIBRARY;
    }
    const std::vector<algorithm> first = own.algorithms(descriptors(call), 1);
    const choice                 found =
            first.empty() ? choice{ GGML_LF_GPU_NO_ALGORITHM, {}, true } : choice{ GGML_LF_GPU_DONE, first[0], false };
    own.choices[session::shape_of(call)] = found;
    return found.outcome;
}

status blaslt_run(backend & gpu, const blaslt_call & call) {
    session &         own    = of_stream<session>(gpu);
    choice &          choice = own.choices.at(session::shape_of(call));
    const descriptors of(call);
    if (!choice.is_settled) {
        own.settle(gpu, call, of, choice);
    }
    if (choice.outcome == GGML_LF_GPU_DONE && !own.multiply(gpu, call, of, choice.chosen)) {
        choice.outcome = GGML_LF_GPU_FAILED;
    }
    return choice.outcome;
}

#else

status blaslt_prepare(backend &, const blaslt_call &) { return GGML_LF_GPU_NO_LIBRARY; }
status blaslt_run(backend &, const blaslt_call &) { return GGML_LF_GPU_NO_LIBRARY; }

#endif

} // namespace ggml_lf::gpu
