// The instructions that have no C++ form, and the launch. tests/cpp/gpu/shim.hpp has the same
// names.
//
// Fragments: lane = 4 * g + t. A *cell* is 32 bits of a row: two 16-bit or four 8-bit elements.
//                                [0]       [1]           [2]          [3]
//   left,  16 rows x 8 cells     (g, t)    (g + 8, t)    (g, t + 4)   (g + 8, t + 4)
//   right, 8 columns x 8 cells   (g, t)    (g, t + 4)
//   sums,  16 rows x 8 columns   (g, 2t)   (g, 2t + 1)   (g + 8, 2t)  (g + 8, 2t + 1)
#pragma once

#include "base/elements.hpp"
#include "gpu/cuda/status.cuh"
#include "gpu/runtime.hpp"

#define TILERY_DEVICE __device__ __forceinline__

namespace tilery::gpu {

TILERY_DEVICE std::byte* shared_memory() {
  extern __shared__ __align__(128) std::byte all[];
  return all;
}

TILERY_DEVICE uint32_t shared_address(const void* at) { return __cvta_generic_to_shared(at); }

// 16 bytes from global memory to shared. Unless `live`, zeros: then `base` may be anything.
TILERY_DEVICE void copy_async(void* to, const void* base, int64_t offset, bool live) {
  const uint64_t from = reinterpret_cast<uint64_t>(base) + offset;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(live ? 16 : 0));
}

TILERY_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;"); }

// Waits for all of this thread's commits but the last kPending.
template <int kPending>
TILERY_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Lanes 8i to 8i + 7 point at the 16-byte rows of matrix i, of which each lane gets cell (g, t).
TILERY_DEVICE void load_matrices(uint32_t (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

TILERY_DEVICE void load_transposed_matrices(uint32_t (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

#define TILERY_MMA(shape_and_types, kind)                                \
  asm("mma.sync.aligned." shape_and_types                                \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])       \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_0), "r"(right_1))

// sums += left * right, for elements of type T.
template <class T, class Sum>
TILERY_DEVICE void mma(Sum (&sums)[4], const uint32_t (&left)[4], uint32_t right_0,
                       uint32_t right_1) {
  if constexpr (std::is_same_v<T, int8_t>) {
    TILERY_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  } else if constexpr (std::is_same_v<T, Float16>) {
    TILERY_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  } else {
    TILERY_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  }
}

// Nibble i of `choice`, which must be below 8, picks byte i of the result from low and high.
// Unlike __byte_perm, it spends no instruction on masking the choice.
TILERY_DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t choice) {
  uint32_t picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(choice));
  return picked;
}

// (bits & mask) | rest. Given two constants, the compiler would take two instructions.
TILERY_DEVICE uint32_t mask_and_set(uint32_t bits, uint32_t mask, uint32_t rest) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(bits), "r"(mask), "r"(rest));
  return result;
}

TILERY_DEVICE void prefetch_to_l2(const void* at) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

// These two overlap a short kernel's launch with the one before it, from sm_90 on.
TILERY_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

TILERY_DEVICE void wait_for_last_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Rounds two floats into one cell.
template <class T>
TILERY_DEVICE uint32_t pack(float low, float high) {
  uint32_t cell;
  if constexpr (std::is_same_v<T, Float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(cell) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(cell) : "f"(high), "f"(low));
  }
  return cell;
}

TILERY_DEVICE float widen(Float16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

TILERY_DEVICE float fast_exp2(float power) {
  float value;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(power));
  return value;
}

// Several threads may set one flag at once.
template <class T>
TILERY_DEVICE void set_flag(T* flag) {
  *flag = 1;
}

template <class T>
TILERY_DEVICE void store_whole(T* to, const T& value) {
  static_assert(sizeof(T) == 16);
  uint64_t halves[2];
  memcpy(halves, &value, sizeof value);
  asm volatile("st.volatile.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(halves[0]), "l"(halves[1]));
}

template <class Job>
void start(const Queue& queue, void (*kernel)(Job), int blocks, int threads, int shared_bytes,
           bool early, const Job& job) {
  const auto* entry = reinterpret_cast<const void*>(kernel);
  constexpr int kUnaskedBytes = 48 << 10;
  if (shared_bytes > kUnaskedBytes) {
    // Always the most there is, or two threads could lower each other's limit.
    int most = 0;
    cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, queue.device);
    require_success(cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize, most),
                    "reserve shared memory");
  }
  // The chip may be newer than the code that it runs.
  cudaFuncAttributes built{};
  if (early) require_success(cudaFuncGetAttributes(&built, entry), "ask about a kernel");
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = dim3(blocks),
                                  .blockDim = dim3(threads),
                                  .dynamicSmemBytes = static_cast<size_t>(shared_bytes),
                                  .stream = static_cast<cudaStream_t>(queue.stream),
                                  .attrs = &overlap,
                                  .numAttrs = built.ptxVersion >= 90 ? 1U : 0U};
  void* arguments[] = {const_cast<Job*>(&job)};
  require_success(cudaLaunchKernelExC(&config, entry, arguments), "start a kernel");
}

}  // namespace tilery::gpu
