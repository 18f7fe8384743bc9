#include "base/openmp.hpp"

#ifdef _OPENMP

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <mutex>
#include <thread>

#include "base/thread_count.hpp"

namespace tilery::openmp {
namespace {

// OpenMP keeps a pool of threads for each thread that has led a team.
struct Pool {
  int asked = 1;
  int granted = 1;
  bool lost = false;  // In a fork. The runtime would wait for its threads for ever.
};

thread_local Pool pool;
std::mutex growing_pool;

// OpenMP ends the process if the system refuses it a thread. So threads of our own go first.
int count_threads_on_offer(int wanted) {
  struct Scout {
    pthread_t handle;
    std::mutex* gate;
    int64_t id;
  };
  const auto wait_at_gate = [](void* own) -> void* {
    Scout& scout = *static_cast<Scout*>(own);
    scout.id = syscall(SYS_gettid);
    const std::scoped_lock pass(*scout.gate);
    return nullptr;
  };
  static std::array<Scout, kMaxThreads> scouts;
  std::mutex gate;
  int started = 0;
  for (const std::scoped_lock closed(gate); started < wanted; ++started) {
    Scout& scout = scouts[started];
    scout.gate = &gate;
    if (pthread_create(&scout.handle, nullptr, wait_at_gate, &scout) != 0) break;
  }
  for (int i = 0; i < started; ++i) {
    pthread_join(scouts[i].handle, nullptr);
    // A thread counts against the limit for a moment after it has been joined.
    while (syscall(SYS_tgkill, getpid(), scouts[i].id, 0) == 0) std::this_thread::yield();
  }
  return started;
}

void grow_pool(int wanted) {
  const std::scoped_lock lock(growing_pool);
  const int more = wanted - pool.granted;
  const int offered = count_threads_on_offer(more);
  // Near the limit, leave some for the rest of the program.
  pool.granted += offered == more ? more : offered / 2;
  pool.asked = wanted;
#pragma omp parallel num_threads(pool.granted)
  {
#pragma omp barrier  // Or the compiler would drop the region, and another caller take its threads.
  }
}

// A function of the runtime that serves our calls. Some that PyTorch ships lack newer ones.
void* runtime_function(const char* name) {
  Dl_info runtime{};
  if (dladdr(reinterpret_cast<void*>(&omp_get_max_threads), &runtime) == 0) return nullptr;
  void* library = dlopen(runtime.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  return library != nullptr ? dlsym(library, name) : nullptr;
}

// A fork copies no thread but its caller. LLVM's runtime sees to that itself. libgomp must end its
// pool first; one too old for that leaves the child's first thread to work alone.
const bool kMindsForks = runtime_function("__kmpc_fork_call") != nullptr;
const auto kPause = reinterpret_cast<int (*)(int)>(runtime_function("omp_pause_resource_all"));

void before_fork() {
  constexpr int kPauseHard = 2;
  growing_pool.lock();
  if (!kMindsForks && kPause != nullptr && !pool.lost && kPause(kPauseHard) == 0) pool = {};
}

void after_fork_in_parent() { growing_pool.unlock(); }

void after_fork_in_child() {
  pool = {.lost = pool.lost || (!kMindsForks && kPause == nullptr)};
  growing_pool.unlock();
}

// Another library may have started the pool, so this cannot wait for tilery's first call.
[[maybe_unused]] const int kForkHandlers =
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

}  // namespace

int thread_count() { return omp_get_max_threads(); }
int processor_count() { return omp_get_num_procs(); }

void run_team(int wanted, FunctionRef<void(int, int)> body) {
  if (pool.lost) return body(0, 1);
  if (wanted > pool.asked) grow_pool(wanted);
  // A smaller team ends the pool's other threads, so they must be asked for again.
  if (wanted < pool.granted) pool.asked = pool.granted = wanted;
#pragma omp parallel num_threads(pool.granted)
  body(omp_get_thread_num(), omp_get_num_threads());
}

}  // namespace tilery::openmp

#else

namespace tilery::openmp {

int thread_count() { return 1; }
int processor_count() { return 1; }
void run_team(int /*wanted*/, FunctionRef<void(int, int)> body) { body(0, 1); }

}  // namespace tilery::openmp

#endif
