// Runs CUDA kernels on the host, with a thread for each CUDA thread. It stands in for
// src/gpu/cuda/primitives.cuh and for CUDA's built-in names.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <mutex>

#include "base/elements.hpp"
#include "base/parallel.hpp"
#include "gpu/runtime.hpp"

namespace tilery::shim {

struct Index {
  unsigned x = 0;
};

// What one lane shows to the others of its warp.
struct Offer {
  uint32_t cells[6];
};

// Waits for the warp, and gives all its lanes' offers. They last until this lane's next exchange.
const Offer* exchange(const Offer& own);

void sync_block();
void sync_warp();
void wait_for_copies(int pending);
void load_matrices(uint32_t (&to)[4], const void* row, bool transposed);
void mma(DType dtype, void* sums, const Offer& operands);
uint32_t round_to(DType dtype, float value);
void run_grid(int blocks, int threads, int shared_bytes, FunctionRef<void()> kernel);

template <class T>
constexpr DType kDType = std::is_same_v<T, int8_t>    ? DType::int8
                         : std::is_same_v<T, Float16> ? DType::float16
                                                      : DType::bfloat16;

}  // namespace tilery::shim

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): CUDA's own names.
#define TILERY_DEVICE inline
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

inline thread_local tilery::shim::Index threadIdx, blockIdx, blockDim, gridDim;

inline void __syncthreads() { tilery::shim::sync_block(); }
inline void __syncwarp() { tilery::shim::sync_warp(); }

template <class T>
T __shfl_xor_sync(unsigned /*lanes*/, T value, int flip) {
  return std::bit_cast<T>(
      tilery::shim::exchange({{std::bit_cast<uint32_t>(value)}})[(threadIdx.x ^ flip) % 32]
          .cells[0]);
}

inline unsigned __ballot_sync(unsigned /*lanes*/, bool vote) {
  const tilery::shim::Offer* offers = tilery::shim::exchange({{vote ? 1U : 0U}});
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= offers[lane].cells[0] << lane;
  return votes;
}

inline unsigned __reduce_add_sync(unsigned /*lanes*/, unsigned value) {
  const tilery::shim::Offer* offers = tilery::shim::exchange({{value}});
  unsigned sum = 0;
  for (int lane = 0; lane < 32; ++lane) sum += offers[lane].cells[0];
  return sum;
}

inline unsigned __reduce_max_sync(unsigned /*lanes*/, unsigned value) {
  const tilery::shim::Offer* offers = tilery::shim::exchange({{value}});
  for (int lane = 0; lane < 32; ++lane) value = std::max(value, offers[lane].cells[0]);
  return value;
}

inline bool __any_sync(unsigned lanes, bool vote) { return __ballot_sync(lanes, vote) != 0; }
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }

inline int32_t __dp4a(int32_t a, int32_t b, int32_t sum) {
  for (int bit = 0; bit < 32; bit += 8)
    sum += static_cast<int8_t>(a >> bit) * static_cast<int8_t>(b >> bit);
  return sum;
}

template <class T>
void atomicAdd(T* to, T value) {
  std::atomic_ref(*to).fetch_add(value, std::memory_order_relaxed);
}

inline void atomicMax(int* to, int value) {
  const std::atomic_ref cell(*to);
  int seen = cell.load(std::memory_order_relaxed);
  while (seen < value && !cell.compare_exchange_weak(seen, value, std::memory_order_relaxed)) {
  }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace tilery::gpu {

std::byte* shared_memory();

// The destination turns to junk at once, and gets its bytes only when the copy is waited for.
void copy_async(void* to, const void* base, int64_t offset, bool live);
void commit_copies();

template <int kPending>
void wait_for_copies() {
  shim::wait_for_copies(kPending);
}

inline void load_matrices(uint32_t (&to)[4], const void* row) {
  shim::load_matrices(to, row, false);
}
inline void load_transposed_matrices(uint32_t (&to)[4], const void* row) {
  shim::load_matrices(to, row, true);
}

template <class T, class Sum>
void mma(Sum (&sums)[4], const uint32_t (&left)[4], uint32_t right_0, uint32_t right_1) {
  shim::mma(shim::kDType<T>, sums, {{left[0], left[1], left[2], left[3], right_0, right_1}});
}

uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t choice);
inline uint32_t mask_and_set(uint32_t bits, uint32_t mask, uint32_t rest) {
  return (bits & mask) | rest;
}

inline void prefetch_to_l2(const void* /*at*/) {}
inline void let_next_kernel_start() {}
inline void wait_for_last_kernel() {}

template <class T>
uint32_t pack(float low, float high) {
  return shim::round_to(shim::kDType<T>, low) | shim::round_to(shim::kDType<T>, high) << 16;
}

float widen(Float16 value);
inline float fast_exp2(float power) { return std::exp2(power); }

template <class T>
void set_flag(T* flag) {
  std::atomic_ref(*flag).store(1, std::memory_order_relaxed);
}

template <class T>
void store_whole(T* to, const T& value) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  *to = value;
}

template <class Job>
void start(const Queue& /*queue*/, void (*kernel)(Job), int blocks, int threads, int shared_bytes,
           bool /*early*/, const Job& job) {
  shim::run_grid(blocks, threads, shared_bytes, [&] { kernel(job); });
}

}  // namespace tilery::gpu
