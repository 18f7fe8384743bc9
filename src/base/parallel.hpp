#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "tilery/context.hpp"

namespace tilery {

inline constexpr int64_t kMaxThreads = 1024;

// A borrowed callable. Unlike std::function, it never allocates.
template <class Signature>
class FunctionRef;

template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable), call_([](const void* target, Args... args) -> Result {
          return (*static_cast<const Callable*>(target))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

// The threads of an executor (null: the default one), capped at `most`.
class Workers {
 public:
  Workers(Executor* executor, int64_t most);

  int count() const { return count_; }

  // Calls body(worker) once on each. If any throws, one of the exceptions is thrown here.
  void run(FunctionRef<void(int)> body) const;

  // Calls body(item, worker) for each item in [0, items), on whichever worker is free.
  void parallel_for(int64_t items, FunctionRef<void(int64_t, int)> body) const;

 private:
  Executor* executor_;
  int count_;
};

}  // namespace tilery
