#include "base/parallel.hpp"

#include <atomic>
#include <exception>

#include "base/float_mode.hpp"
#include "base/interrupts.hpp"
#include "base/math.hpp"
#include "base/openmp.hpp"

namespace tilery {
namespace {

// What the workers of one run() share.
class SharedWork {
 public:
  SharedWork(FunctionRef<void(int)> body, int workers) : body_(body), unfinished_(workers) {}

  void run_as(int worker) noexcept {
    const DefaultFloatMode float_mode;
    const InterruptWatch::Scope watching(watch_);
    try {
      body_(worker);
    } catch (...) {
      if (!failed_.test_and_set()) error_ = std::current_exception();
    }
    --unfinished_;
  }

  // Only the caller's thread can notice an interruption, so it looks out for the slower ones.
  void watch_over_the_others() const {
    if (watch_ != nullptr) watch_->watch_while([&] { return unfinished_ > 0; });
  }

  void rethrow_any_error() const {
    if (error_) std::rethrow_exception(error_);
    allow_interrupt();
  }

 private:
  FunctionRef<void(int)> body_;
  InterruptWatch* watch_ = InterruptWatch::current();
  std::atomic<int> unfinished_;
  std::atomic_flag failed_;
  std::exception_ptr error_;
};

}  // namespace

Workers::Workers(Executor* executor, int64_t most)
    : executor_(executor),
      count_(static_cast<int>(greater(
          lesser(executor != nullptr ? executor->concurrency() : num_threads(), most), 1))) {}

void Workers::run(FunctionRef<void(int)> body) const {
  if (count_ == 1) {
    const DefaultFloatMode float_mode;
    return body(0);
  }
  SharedWork work(body, count_);
  if (executor_ != nullptr) {
    const Executor::Task task = [](void* state, int worker) noexcept {
      static_cast<SharedWork*>(state)->run_as(worker);
    };
    executor_->run(count_, task, &work);
  } else {
    // All the threads, even for fewer workers: libgomp ends those that a team leaves out.
    openmp::run_team(num_threads(), [&](int thread, int threads) {
      for (int worker = thread; worker < count_; worker += threads) work.run_as(worker);
      if (thread == 0) work.watch_over_the_others();
    });
  }
  work.rethrow_any_error();
}

void Workers::parallel_for(int64_t items, FunctionRef<void(int64_t, int)> body) const {
  std::atomic<int64_t> next = 0;
  Workers(executor_, lesser(count_, items)).run([&](int worker) {
    for (int64_t item = next++; item < items; item = next++) {
      allow_interrupt();
      body(item, worker);
    }
  });
}

}  // namespace tilery
