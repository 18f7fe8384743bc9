// ggml's threads as an Executor. All of them enter a node: the first calls tilery, and the others
// serve its tasks until it is done.
#pragma once

#include <atomic>
#include <thread>

#include "tilery/context.hpp"

namespace tilery::ggml {

class Team final : public Executor {
 public:
  // Only the first thread calls this and run().
  void set_size(int threads) { size_ = threads; }

  int concurrency() const override { return size_; }

  void run(int workers, Task task, void* state) override {
    if (workers == 1) return task(state, 0);
    task_ = task;
    state_ = state;
    unfinished_.store(workers, std::memory_order_relaxed);
    unclaimed_.store(workers, std::memory_order_release);
    serve_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; });
  }

  // It spins, as ggml's barriers do, but gives way in case there are more threads than cores.
  template <class IsDone>
  void serve_until(const IsDone& is_done) {
    constexpr int kSpins = 4096;
    for (int idle = 0; !is_done();) {
      idle = serve_one() ? 0 : idle + 1;
      if (idle < kSpins) continue;
      std::this_thread::yield();
      idle = 0;
    }
  }

 private:
  bool serve_one() {
    int left = unclaimed_.load(std::memory_order_relaxed);
    if (left == 0 || !unclaimed_.compare_exchange_weak(left, left - 1, std::memory_order_acquire))
      return false;
    task_(state_, left - 1);
    unfinished_.fetch_sub(1, std::memory_order_release);
    return true;
  }

  int size_ = 1;
  Task task_ = nullptr;
  void* state_ = nullptr;
  alignas(64) std::atomic<int> unclaimed_ = 0;
  alignas(64) std::atomic<int> unfinished_ = 0;
};

}  // namespace tilery::ggml
