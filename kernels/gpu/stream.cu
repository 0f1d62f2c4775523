#include "stream.cuh"

#include <cmath>
#include <map>
#include <mutex>

namespace ggml_lf::gpu {

namespace {

constexpr size_t MIB = 1 << 20;

struct slots {
    std::mutex                                                                         mutex;
    std::map<backend *, std::map<std::pair<int, const void *>, std::shared_ptr<void>>> of_backends;
};

// Never destroyed, since at exit the GPU runtime may go first.
slots & all_slots() {
    static slots * all = new slots;
    return *all;
}

// A pool without virtual memory keeps a buffer of each size that it has outgrown, so sizes come in few steps.
size_t pool_size(size_t bytes) {
    size_t size = MIB;
    while (size < bytes) {
        size += size < 64 * MIB ? size : 64 * MIB;
    }
    return size;
}

} // namespace

std::shared_ptr<void> & slot_of_stream(backend & gpu, const void * key) {
    const std::lock_guard<std::mutex> lock(all_slots().mutex);
    return all_slots().of_backends[&gpu][{ gpu.curr_stream_no, key }];
}

void forget_streams(backend & gpu) {
    const std::lock_guard<std::mutex> lock(all_slots().mutex);
    if (all_slots().of_backends.count(&gpu)) {
        ggml_cuda_set_device(gpu.device);
        all_slots().of_backends.erase(&gpu);
    }
}

bool is_capturing(backend & gpu) {
    LF_RUNTIME(StreamCaptureStatus) capture;
    CUDA_CHECK(LF_RUNTIME(StreamIsCapturing)(gpu.stream(), &capture));
    return capture != LF_RUNTIME(StreamCaptureStatusNone);
}

int compute_units(const backend & gpu) { return ggml_cuda_info().devices[gpu.device].nsm; }

bool has_room(size_t bytes) {
    size_t free, total;
    CUDA_CHECK(cudaMemGetInfo(&free, &total));
    return free >= bytes + bytes / 16 + 128 * MIB;
}

void copy_to_host(backend & gpu, void * to, const void * from, size_t bytes) {
    CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, gpu.stream()));
    CUDA_CHECK(cudaStreamSynchronize(gpu.stream()));
}

void copy_to_device(backend & gpu, void * to, const void * from, size_t bytes) {
    CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, gpu.stream()));
    CUDA_CHECK(cudaStreamSynchronize(gpu.stream()));
}

void fill_bytes(backend & gpu, void * to, int byte, size_t bytes) {
    CUDA_CHECK(cudaMemsetAsync(to, byte, bytes, gpu.stream()));
}

float milliseconds(backend & gpu, const std::function<bool()> & run) {
    // More than an R9700 or an H100 caches. Writing it also lets the host queue the launches ahead, as a graph does.
    constexpr size_t CACHE_BYTES = 96 * MIB;
    void *           filler      = nullptr;
    if (has_room(CACHE_BYTES) && cudaMalloc(&filler, CACHE_BYTES) == cudaSuccess) {
        fill_bytes(gpu, filler, 0, CACHE_BYTES);
    }
    (void) cudaGetLastError();
    cudaEvent_t start, end;
    CUDA_CHECK(LF_RUNTIME(EventCreate)(&start));
    CUDA_CHECK(LF_RUNTIME(EventCreate)(&end));
    CUDA_CHECK(cudaEventRecord(start, gpu.stream()));
    const bool ran = run();
    CUDA_CHECK(cudaEventRecord(end, gpu.stream()));
    CUDA_CHECK(cudaEventSynchronize(end));
    float elapsed;
    CUDA_CHECK(LF_RUNTIME(EventElapsedTime)(&elapsed, start, end));
    CUDA_CHECK(cudaEventDestroy(start));
    CUDA_CHECK(cudaEventDestroy(end));
    CUDA_CHECK(cudaFree(filler));
    return ran ? elapsed : NAN;
}

bool scratch::acquire(backend & gpu) {
    struct largest_taken {
        size_t bytes = 0;
    };
    size_t &     largest = of_stream<largest_taken>(gpu).bytes;
    const size_t bytes   = pool_size(size + ALIGN);
    if (bytes > largest) {
        if (!has_room(bytes)) {
            return false;
        }
        largest = bytes;
    }
    char * start = memory.alloc(gpu.pool(), bytes);
    start += -reinterpret_cast<uintptr_t>(start) % ALIGN;
    for (const auto & place : placers) {
        place(start);
    }
    return true;
}

} // namespace ggml_lf::gpu
