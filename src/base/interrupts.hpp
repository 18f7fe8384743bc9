// Stopping a long call from outside, as Ctrl-C does in Python.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>

#include "base/allow_interrupt.hpp"
#include "base/function_ref.hpp"

namespace tilery {

struct Interrupted : std::exception {};

// Asks `should_stop` ten times a second, on the thread that made it. After a yes, allow_interrupt()
// throws Interrupted on every thread that is in a Scope of this watch.
class InterruptWatch {
 public:
  class Scope {
   public:
    explicit Scope(InterruptWatch* watch);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    InterruptWatch* outer_;
  };

  explicit InterruptWatch(FunctionRef<bool()> should_stop) : should_stop_(should_stop) {}

  static InterruptWatch* current();  // Null outside any Scope.

  bool has_fired();

  // Goes on asking while `busy` holds. A call that has been short so far does not wait for that.
  void watch_while(FunctionRef<bool()> busy);

 private:
  FunctionRef<bool()> should_stop_;
  std::thread::id owner_ = std::this_thread::get_id();
  int64_t next_question_ns_ = 0;
  bool has_asked_ = false;
  std::atomic<bool> fired_ = false;
};

}  // namespace tilery
