#include <dlfcn.h>

#include <map>
#include <mutex>

#include "gpu/cuda/status.cuh"
#include "gpu/runtime.hpp"

namespace tilery::gpu {
namespace {

// A pool gives back to the driver whatever it holds beyond this.
constexpr uint64_t kKeptBytes = 512 << 20;

// While any graph is being captured, CUDA refuses to manage memory unless a thread asks.
class OutsideCapture {
 public:
  OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

cudaStream_t stream_of(const Queue& queue) { return static_cast<cudaStream_t>(queue.stream); }

// Our own, so that the settings of the process's default pool stay as they are.
cudaMemPool_t pool_of(int device) {
  static std::mutex mutex;
  static std::map<int, cudaMemPool_t> pools;
  const std::scoped_lock lock(mutex);
  if (pools.contains(device)) return pools[device];
  const OutsideCapture outside;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device};
  cudaMemPool_t pool = nullptr;
  require_success(cudaMemPoolCreate(&pool, &properties), "make a memory pool");
  uint64_t kept = kKeptBytes;
  require_success(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept),
                  "set up a memory pool");
  return pools[device] = pool;
}

// The runtime has no calls for contexts. It has loaded the driver by now.
template <class Argument>
auto driver_call(const char* name) {
  return reinterpret_cast<int (*)(Argument)>(dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name));
}

// For each stream but the default one, an event behind its latest use of kept memory.
class LatestUses {
 public:
  static LatestUses& of_process() {
    static auto* uses =
        new LatestUses;  // Memory may still be released while statics are destroyed.
    return *uses;
  }

  void note(const Queue& queue) {
    unsigned long long id = 0;  // Unlike its handle, a stream's id is never used again.
    cudaStreamGetId(stream_of(queue), &id);
    const std::scoped_lock lock(mutex_);
    cudaEvent_t& event = events_[queue.device][id];
    if (event == nullptr) cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    if (cudaEventRecord(event, stream_of(queue)) != cudaSuccess) {
      cudaStreamSynchronize(stream_of(queue));
    }
  }

  void hold_back_default_stream(int device) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(events_[device], [](const auto& entry) {
      cudaStreamWaitEvent(nullptr, entry.second);
      cudaEventDestroy(entry.second);
      return true;
    });
  }

 private:
  std::mutex mutex_;
  std::map<int, std::map<unsigned long long, cudaEvent_t>> events_;
};

// Errors are dropped: at exit the runtime may be gone already.
void release(const Queue& queue, void* data, Lifetime lifetime) noexcept {
  const OutsideCapture outside;
  try {
    void* const context = make_current(queue.device);
    if (lifetime == Lifetime::kept) LatestUses::of_process().hold_back_default_stream(queue.device);
    cudaFreeAsync(data, lifetime == Lifetime::kept ? nullptr : stream_of(queue));
    restore_context(context);
  } catch (const Error&) {
  }
  cudaGetLastError();
}

}  // namespace

std::string why_no_gpu() {
  int count = 0;
  return concat("CUDA finds no GPU: ", cudaGetErrorString(cudaGetDeviceCount(&count)));
}

Target describe_device(int device) {
  cudaDeviceProp card{};
  require_success(cudaGetDeviceProperties(&card, device), "ask about the GPU");
  require(card.major >= 8, "CUDA: ", card.name, " is sm_", card.major, card.minor,
          ", but tilery's kernels need sm_80 or later");
  return {.name = card.name,
          .kind = TargetKind::cuda,
          .cores = card.multiProcessorCount,
          .vector_cores = card.multiProcessorCount,
          .memories = {{"shared", static_cast<int64_t>(card.sharedMemPerBlockOptin)},
                       {"registers", int64_t{card.regsPerMultiprocessor} * 4}},
          .shared_cache_bytes = card.l2CacheSize,
          .isa = concat("sm_", card.major, card.minor)};
}

void* make_current(int device) {
  static const auto get_context = driver_call<void**>("cuCtxGetCurrent");
  void* context = nullptr;
  get_context(&context);
  int current = -1;
  if (context != nullptr) require_success(cudaGetDevice(&current), "find the current GPU");
  if (current != device) require_success(cudaSetDevice(device), "choose the GPU");
  return context;
}

void restore_context(void* context) noexcept {
  static const auto set_context = driver_call<void*>("cuCtxSetCurrent");
  set_context(context);
}

std::shared_ptr<void> allocate(const Queue& queue, int64_t bytes, Lifetime lifetime) {
  if (bytes == 0) return {};
  void* data = nullptr;
  const cudaError_t status =
      cudaMallocFromPoolAsync(&data, bytes, pool_of(queue.device), stream_of(queue));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    throw OutOfDeviceMemory(concat("CUDA: cannot allocate ", bytes, " bytes"));
  }
  require_success(status, "allocate memory");
  return {data, [queue, lifetime](void* first) { release(queue, first, lifetime); }};
}

void note_use(const Queue& queue) noexcept {
  if (queue.stream == nullptr) return;
  // A graph runs later, and whoever replays it must keep what it reads.
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream_of(queue), &capture);
  if (capture == cudaStreamCaptureStatusNone) LatestUses::of_process().note(queue);
  cudaGetLastError();
}

void copy(const Queue& queue, void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  require_success(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_of(queue)), "copy");
}

void wait(const Queue& queue) {
  require_success(cudaStreamSynchronize(stream_of(queue)), "wait for the stream");
}

void wait_for_device(int device) noexcept {
  if (cudaSetDevice(device) == cudaSuccess) cudaDeviceSynchronize();
}

void* allocate_mapped(int64_t bytes) {
  const OutsideCapture outside;
  void* data = nullptr;
  require_success(cudaHostAlloc(&data, bytes, cudaHostAllocMapped | cudaHostAllocPortable),
                  "map host memory");
  return data;
}

}  // namespace tilery::gpu

int tilery::gpu_count() {
  static const int count = [] {
    int found = 0;
    return cudaGetDeviceCount(&found) == cudaSuccess ? found : 0;
  }();
  return count;
}
