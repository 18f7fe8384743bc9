// The arguments of one operator call, with its arrays seen as tensor views and never copied.
#pragma once

#include "bindings/python/borrow.hpp"
#include "ops/run.hpp"

namespace tilery::python {

class Call : public Fields {
 public:
  Call(const Checks& checks, nb::handle arguments) : Fields(checks, arguments) { list_entries(); }

  TensorView tensor(const char* name) { return view(name, get(name), false); }
  std::optional<TensorView> optional_tensor(const char* name);

  // Also takes a nested list of integers, which it converts to `dtype`.
  TensorView index_tensor(const char* name, DType dtype);

  // Also take a number, or a nested list of them, which they convert to float32.
  MutableTensorView floats(const char* name);
  std::optional<TensorView> optional_floats(const char* name);

  // Nothing, unless the call and this argument are on a GPU.
  std::optional<TensorView> device_integers(const char* name);

  MutableTensorView view(std::string_view name, nb::handle array, bool writable);

  // An array of the caller's that the call changes.
  MutableTensorView overwritten(std::string_view name, nb::handle array);

  // The first array decides the call's device. The others must be there too; lists are sent there.
  void use_device(std::string_view name, int device);
  int device() const { return device_; }
  void* stream() const;  // PyTorch's current one.
  Context gpu_context(const Plan& plan);

  // Appends to the call's results the caller's own array, from `out=`, or else a new one of the
  // same kind as `like`. `count` is how many results there are in all.
  MutableTensorView output(nb::handle like, DType dtype, const Dims& shape, size_t count = 1);

  // The same, for a result that C++ has made already.
  template <class T>
  void output_copy(nb::handle like, const std::vector<T>& values, const Dims& shape) {
    static_assert(std::is_same_v<T, float> || std::is_same_v<T, int32_t>);
    const DType dtype = std::is_same_v<T, float> ? DType::float32 : DType::int32;
    std::ranges::copy(values, static_cast<T*>(output(like, dtype, shape).data));
  }

  nb::object results() const;  // One array, or a tuple of them.

 private:
  void refuse_tracing(nb::handle array);
  MutableTensorView keep(std::string_view name, const Borrowed& borrowed);
  MutableTensorView converted(const char* name, nb::handle array);

  std::string first_name_;
  int device_ = kOnHost;
  bool met_tensor_ = false;
  nb::list borrowed_;  // Keeps the views' memory alive.
  nb::list results_;
};

// A value that remembers which kind of array it was made from, to give back the same kind.
template <class T>
struct WithKind {
  WithKind(T made, nb::handle array);

  T value;
  nb::object like;
};

template <class T>
WithKind<T>::WithKind(T made, nb::handle array)
    : value(std::move(made)), like(new_array(Checks(""), array, DType::uint8, {0})) {}

// For a struct that holds an operator's arguments beside the checked call that refers to them.
struct Pinned {
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
};

// Runs with the caller's `plan=`, or else with a new plan.
template <class Checked>
nb::object plan_and_run(Call& call, const Checked& checked) {
  const Plan* given = call.has("plan") ? &call.object<Plan>("plan", "a tilery.Plan") : nullptr;
  if (call.device() == kOnHost) {
    without_gil([&] { run_with_workspace(checked, plan_for(checked, given)); });
  } else {
    const Plan plan = plan_for(checked, given);
    const Context context = call.gpu_context(plan);
    without_gil([&] { checked.run(plan, context); });
  }
  return call.results();
}

}  // namespace tilery::python
