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

int make_current(int device) {
  int before = 0;
  require_success(cudaGetDevice(&before), "find the current GPU");
  if (before != device) require_success(cudaSetDevice(device), "choose the GPU");
  return before;
}

std::shared_ptr<void> allocate(const Queue& queue, int64_t bytes) {
  if (bytes == 0) return {};
  void* data = nullptr;
  const cudaError_t status =
      cudaMallocFromPoolAsync(&data, bytes, pool_of(queue.device), stream_of(queue));
  if (status != cudaSuccess) require_success(status, concat("allocate ", bytes, " bytes"));
  // Errors are dropped: at exit the runtime may be gone already.
  return {data, [queue](void* first) {
            const OutsideCapture outside;
            int before = queue.device;
            cudaGetDevice(&before);
            if (before != queue.device) cudaSetDevice(queue.device);
            cudaFreeAsync(first, stream_of(queue));
            if (before != queue.device) cudaSetDevice(before);
            cudaGetLastError();
          }};
}

void copy(const Queue& queue, void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  require_success(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_of(queue)), "copy");
}

void wait(const Queue& queue) {
  require_success(cudaStreamSynchronize(stream_of(queue)), "wait for the stream");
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
