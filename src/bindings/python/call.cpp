#include "bindings/python/call.hpp"

#include "base/elements.hpp"
#include "bindings/python/borrow.hpp"

namespace tilery::python {
namespace {

nb::object array_helper(const char* name) {
  // Never released: it would be at exit, after the interpreter is gone.
  static const nb::handle module = nb::module_::import_("tilery._arrays").release();
  return module.attr(name);
}

}  // namespace

MutableTensorView Call::view(std::string_view name, nb::handle array, bool writable) {
  const Borrowed borrowed = borrow_array(checks(), name, array, writable);
  borrowed_.append(borrowed.owner);
  return borrowed.view;
}

MutableTensorView Call::floats(const char* name) {
  const nb::handle value = get(name);
  if (is_array(value)) return view(name, value, false);
  return view(name, array_helper("from_numbers")(to_python(checks().op()), name, value), false);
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
  return view(name,
              array_helper("from_list")(to_python(checks().op()), name, value, to_python(dtype)),
              false);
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
  if (fresh) array = empty_like(like, dtype, shape, checks().op());
  results_.append(array);
  const MutableTensorView tensor = view("out", array, true);
  if (fresh) advise_huge_pages(tensor.data, element_count(shape) * size_of(dtype));
  return tensor;
}

nb::object Call::results() const {
  return results_.size() == 1 ? nb::object(results_[0]) : nb::tuple(results_);
}

nb::object empty_like(nb::handle like, DType dtype, const Dims& shape, std::string_view op) {
  return new_array(Checks(op), like, dtype, shape);
}

}  // namespace tilery::python
