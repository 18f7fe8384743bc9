#include "bindings/python/gil.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/thread_count.hpp"

namespace tilery::python {

namespace nb = nanobind;

namespace {

[[noreturn]] void wait_for_exit() {
  while (true) pause();
}

// Invalid if PyTorch has not been imported.
nb::handle loaded_torch() {
  // Never released: that would be at exit, after the interpreter is gone.
  static const nb::handle name = PyUnicode_InternFromString("torch");
  return PyDict_GetItem(PyImport_GetModuleDict(), name.ptr());
}

}  // namespace

void follow_torch_threads() {
  static nb::handle get_num_threads;
  if (!get_num_threads.is_valid()) {
    const nb::handle torch = loaded_torch();
    if (!torch.is_valid() || !nb::hasattr(torch, "get_num_threads")) return;
    get_num_threads = nb::object(torch.attr("get_num_threads")).release();
  }
  follow_thread_count(nb::cast<int64_t>(get_num_threads()));
}

void empty_torch_cache() {
  if (const nb::handle torch = loaded_torch()) torch.attr("cuda").attr("empty_cache")();
}

nb::object PythonFunction::call(const nb::tuple& args) const {
  PyObject* result = nullptr;
  try {
    result = PyObject_Call(function_.ptr(), args.ptr(), nullptr);
  } catch (...) {
    wait_for_exit();
  }
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(result);
}

void ReleasedGil::take_back() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    wait_for_exit();
  }
}

bool ReleasedGil::handle_signals() {
  if (syscall(SYS_gettid) != getpid()) return false;  // Python handles them on the main thread.
  take_back();
  const bool raised = PyErr_CheckSignals() != 0;
  state_ = PyEval_SaveThread();
  return raised;
}

}  // namespace tilery::python
