#include "bindings/python/call.hpp"

#include <utility>

#include "base/elements.hpp"
#include "bindings/python/borrow.hpp"

namespace tilery::python {

MutableTensorView Call::view(std::string_view name, nb::handle array, bool writable) {
  refuse_tracing(array);
  return keep(name, borrow_array(checks(), name, array, writable));
}

void Call::refuse_tracing(nb::handle array) {
  if (!is_torch(array) || std::exchange(met_tensor_, true)) return;
  require_untraced(checks());
}

MutableTensorView Call::keep(std::string_view name, const Borrowed& borrowed) {
  borrowed_.append(borrowed.owner);
  use_device(name, borrowed.view.device);
  return borrowed.view;
}

MutableTensorView Call::overwritten(std::string_view name, nb::handle array) {
  const MutableTensorView tensor = view(name, array, true);
  mark_changed(array);
  return tensor;
}

void Call::use_device(std::string_view name, int device) {
  checks().reachable(name, device);
  if (!first_name_.empty()) return checks().same_device(name, device, first_name_, device_);
  first_name_ = name;
  device_ = device;
}

void* Call::stream() const {
  if (device_ == kOnHost) return nullptr;
  static const nb::handle current = array_helper("stream_finder")().release();
  return PyLong_AsVoidPtr(current(device_).ptr());
}

Context Call::gpu_context(const Plan& plan) {
  const bool runs_here = plan.tiling().target.kind == TargetKind::cuda;
  const int64_t bytes = runs_here ? plan.workspace_bytes() : 0;
  if (bytes == 0) return {.stream = stream()};
  // PyTorch's allocator knows about streams and graphs, and so when the memory is free again.
  void* data =
      view("workspace", new_array(checks(), nb::none(), DType::uint8, {bytes}, device_), true).data;
  return {.workspace = std::span(static_cast<std::byte*>(data), bytes), .stream = stream()};
}

MutableTensorView Call::converted(const char* name, nb::handle array) {
  if (device_ == kOnHost) return view(name, array, false);
  return view(name, array_helper("to_gpu")(to_python(checks().op()), name, array, device_), false);
}

std::optional<TensorView> Call::device_integers(const char* name) {
  const bool there = device_ != kOnHost && has(name) && is_on_gpu(get(name));
  return there ? std::optional(tensor(name)) : std::nullopt;
}

MutableTensorView Call::floats(const char* name) {
  const nb::handle value = get(name);
  if (is_array(value)) return view(name, value, false);
  return converted(name, array_helper("from_numbers")(to_python(checks().op()), name, value));
}

std::optional<TensorView> Call::optional_floats(const char* name) {
  return has(name) ? std::optional<TensorView>(floats(name)) : std::nullopt;
}

std::optional<TensorView> Call::optional_tensor(const char* name) {
  return has(name) ? std::optional(tensor(name)) : std::nullopt;
}

TensorView Call::index_tensor(const char* name, DType dtype) {
  const nb::handle value = get(name);
  if (!is_list(value)) return tensor(name);
  return converted(
      name, array_helper("from_list")(to_python(checks().op()), name, value, to_python(dtype)));
}

MutableTensorView Call::output(nb::handle like, DType dtype, const Dims& shape, size_t count) {
  const nb::handle out = find("out");
  nb::object array = nb::none();
  if (out.is_valid() && is_list(out)) {
    checks().require(count > 1 && nb::len(out) == count, "out is a sequence of ", nb::len(out),
                     ", but the call has ", count,
                     count > 1 ? " results" : " result; pass the array itself");
    array = out[results_.size()];
  } else if (out.is_valid() && nb::len(results_) == 0) {
    array = nb::borrow(out);
  }
  const bool fresh = array.is_none();
  if (fresh) array = new_array(checks(), like, dtype, shape, device_);
  results_.append(array);
  if (!fresh) return overwritten("out", array);
  refuse_tracing(array);
  const MutableTensorView tensor = keep("out", borrow_new_array(checks(), array));
  if (device_ == kOnHost) advise_huge_pages(tensor.data, element_count(shape) * size_of(dtype));
  return tensor;
}

nb::object Call::results() const {
  return results_.size() == 1 ? nb::object(results_[0]) : nb::tuple(results_);
}

}  // namespace tilery::python
