// Running C++ while other Python threads go on.
#pragma once

#include <nanobind/nanobind.h>

#include "base/float_mode.hpp"
#include "base/interrupts.hpp"

namespace tilery::python {

// If PyTorch is loaded, its thread count becomes this thread's default.
void follow_torch_threads();

// A thread that wants the GIL while the interpreter exits is ended, by an unwinding that C++ frames
// do not survive. Call this from the catch (...) around such a place: it waits for the exit.
[[noreturn]] void wait_for_exit();

class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ~ReleasedGil() { take_back(); }
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

  // Runs the handlers of any signals that have come. Returns whether one raised an exception.
  bool handle_signals();

 private:
  void take_back();

  PyThreadState* state_;
};

// Ctrl-C, or any signal whose handler raises an exception, stops the work.
template <class Work>
auto without_gil(const Work& work) {
  follow_torch_threads();
  try {
    ReleasedGil released;
    const auto handler_raised = [&] { return released.handle_signals(); };
    InterruptWatch watch(handler_raised);
    const InterruptWatch::Scope watching(&watch);
    const DefaultFloatMode float_mode;
    return work();
  } catch (...) {
    if (PyErr_Occurred() != nullptr) throw nanobind::python_error();
    throw;
  }
}

}  // namespace tilery::python
