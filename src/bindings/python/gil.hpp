// Running C++ while other Python threads go on.
#pragma once

#include <nanobind/nanobind.h>

#include "base/float_mode.hpp"
#include "base/interrupts.hpp"
#include "gpu/runtime.hpp"

namespace tilery::python {

// If PyTorch is loaded, its thread count becomes this thread's default.
void follow_torch_threads();

// A thread that wants the GIL while the interpreter exits is ended, by an unwinding that nanobind's
// frames do not survive. Both classes here leave such a thread waiting for the exit instead.

// For any function that may give up the GIL, as all Python code may. It must outlive this.
class PythonFunction {
 public:
  explicit PythonFunction(nanobind::handle function) : function_(function) {}

  template <class... Args>
  nanobind::object operator()(const Args&... args) const {
    return call(nanobind::make_tuple(args...));
  }

 private:
  nanobind::object call(const nanobind::tuple& args) const;

  nanobind::handle function_;
};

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

// Gives the GPU memory that PyTorch has cached back to the driver, if PyTorch is loaded.
void empty_torch_cache();

template <class Work>
auto run_watched(FunctionRef<bool()> handler_raised, const Work& work) {
  InterruptWatch watch(handler_raised);
  const InterruptWatch::Scope watching(&watch);
  const DefaultFloatMode float_mode;
  return work();
}

template <class Work>
auto raising_python_errors(const Work& work) {
  try {
    return work();
  } catch (...) {
    if (PyErr_Occurred() != nullptr) throw nanobind::python_error();
    throw;
  }
}

template <class Work>
auto run_released(const Work& work) {
  return raising_python_errors([&] {
    ReleasedGil released;
    return run_watched([&] { return released.handle_signals(); }, work);
  });
}

// For work that keeps the GIL, because it reads Python's objects as it goes.
template <class Work>
auto until_interrupted(const Work& work) {
  return raising_python_errors(
      [&] { return run_watched([] { return PyErr_CheckSignals() != 0; }, work); });
}

// Ctrl-C, or any signal whose handler raises an exception, stops the work.
template <class Work>
auto without_gil(const Work& work) {
  follow_torch_threads();
  try {
    return run_released(work);
  } catch (const gpu::OutOfDeviceMemory&) {
    empty_torch_cache();
    return run_released(work);
  }
}

}  // namespace tilery::python
