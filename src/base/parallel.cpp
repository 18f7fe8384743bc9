#include "base/parallel.hpp"

#include <atomic>
#include <exception>

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#endif

#include "base/checks.hpp"
#include "base/math.hpp"

namespace tilery {
namespace {

#ifdef _OPENMP
// A forked child would wait for ever on pool threads that were not copied with it. Another library
// may have started them, so this cannot wait for tilery's first call.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_hard); }, nullptr, nullptr);
#endif

// OpenMP, because PyTorch uses it too: a second pool would fight the first for the cores.
class DefaultExecutor final : public Executor {
 public:
  DefaultExecutor() {
#ifdef _OPENMP
    threads_ = static_cast<int>(lesser(omp_get_max_threads(), kMaxThreads));
#endif
  }

  int concurrency() const override { return threads_; }
  void set_concurrency(int threads) { threads_ = threads; }

  void run(int workers, Task task, void* state) override {
#ifdef _OPENMP
#pragma omp parallel for num_threads(workers) schedule(static, 1)
#endif
    for (int worker = 0; worker < workers; ++worker) task(state, worker);
  }

 private:
  std::atomic<int> threads_ = 1;
};

DefaultExecutor& default_executor() {
  static DefaultExecutor executor;
  return executor;
}

}  // namespace

void set_num_threads(int64_t count) {
  Checks("set_num_threads").in_range("the count", count, 1, kMaxThreads);
  default_executor().set_concurrency(static_cast<int>(count));
}

int num_threads() { return default_executor().concurrency(); }

Workers::Workers(Executor* executor, int64_t most)
    : executor_(executor != nullptr ? executor : &default_executor()),
      count_(static_cast<int>(greater(lesser(executor_->concurrency(), most), 1))) {}

void Workers::run(FunctionRef<void(int)> body) const {
  if (count_ == 1) return body(0);
  struct Job {
    FunctionRef<void(int)> body;
    std::atomic_flag failed{};
    std::exception_ptr error{};
  } job{body};
  const Executor::Task task = [](void* state, int worker) noexcept {
    Job& shared = *static_cast<Job*>(state);
    try {
      shared.body(worker);
    } catch (...) {
      if (!shared.failed.test_and_set()) shared.error = std::current_exception();
    }
  };
  executor_->run(count_, task, &job);
  if (job.error) std::rethrow_exception(job.error);
}

void Workers::parallel_for(int64_t items, FunctionRef<void(int64_t, int)> body) const {
  std::atomic<int64_t> next = 0;
  Workers(executor_, lesser(count_, items)).run([&](int worker) {
    for (int64_t item = next++; item < items; item = next++) body(item, worker);
  });
}

}  // namespace tilery
