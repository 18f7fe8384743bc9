#include "bindings/python/call.hpp"

#include "base/elements.hpp"

namespace tilery::python {
namespace {

nb::object array_helper(const char* name) {
  // Never released: it would be at exit, after the interpreter is gone.
  static const nb::handle module = nb::module_::import_("tilery._arrays").release();
  return module.attr(name);
}

std::optional<DType> dtype_of(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  const auto of_width = [&](std::initializer_list<DType> candidates) -> std::optional<DType> {
    for (const DType candidate : candidates) {
      if (size_of(candidate) * 8 == dtype.bits && dtype.lanes == 1) return candidate;
    }
    return std::nullopt;
  };
  switch (static_cast<Code>(dtype.code)) {
    case Code::Bool: return of_width({DType::boolean});
    case Code::Int: return of_width({DType::int8, DType::int16, DType::int32, DType::int64});
    case Code::UInt: return of_width({DType::uint8, DType::uint16, DType::uint32, DType::uint64});
    case Code::Float: return of_width({DType::float16, DType::float32, DType::float64});
    case Code::Bfloat: return of_width({DType::bfloat16});
    default: return std::nullopt;
  }
}

bool borrow(nb::handle array, bool writable, nb::ndarray<nb::ro>& borrowed) {
  if (!writable) return nb::try_cast(array, borrowed, false);
  nb::ndarray<> changeable;
  if (!nb::try_cast(array, changeable, false)) return false;
  borrowed = nb::ndarray<nb::ro>(changeable);
  return true;
}

}  // namespace

MutableTensorView Call::view(std::string_view name, nb::handle array, bool writable) {
  // Python says why an array cannot be borrowed, or finds a view of it that can.
  const nb::object prepared =
      array_helper("prepare")(to_python(checks().op()), to_python(name), array, writable);
  nb::ndarray<nb::ro>& borrowed = borrowed_.emplace_back();
  checks().require(borrow(prepared[0], writable, borrowed), name,
                   " has a dtype or layout that cannot be shared without a copy; pass a plain, "
                   "contiguous array");
  const std::optional<DType> dtype =
      nb::cast<bool>(prepared[1]) ? DType::bfloat16 : dtype_of(borrowed.dtype());
  if (!dtype)
    refuse(concat(name, "'s dtype"), array.attr("dtype"),
           "bool, an integer or a float of 16 bits or more");
  checks().require(borrowed.ndim() <= Dims::kMaxRank, name, " has ", borrowed.ndim(),
                   " axes, but the limit is ", Dims::kMaxRank);
  return {const_cast<void*>(borrowed.data()), *dtype,
          Dims(std::span(borrowed.shape_ptr(), borrowed.ndim())),
          Dims(std::span(borrowed.stride_ptr(), borrowed.ndim()))};
}

std::optional<TensorView> Call::optional_tensor(const char* name) {
  return has(name) ? std::optional(tensor(name)) : std::nullopt;
}

TensorView Call::index_tensor(const char* name, DType dtype) {
  const nb::handle value = get(name);
  if (!nb::isinstance<nb::list>(value) && !nb::isinstance<nb::tuple>(value)) return tensor(name);
  return view(name,
              array_helper("from_list")(to_python(checks().op()), name, value, to_python(dtype)),
              false);
}

MutableTensorView Call::output(nb::handle like, DType dtype, const Dims& shape, size_t count) {
  const nb::handle out = find("out");
  nb::object array = nb::none();
  if (out.is_valid() && (nb::isinstance<nb::tuple>(out) || nb::isinstance<nb::list>(out))) {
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
  return array_helper("empty")(to_python(op), like, to_python(shape), to_python(dtype));
}

}  // namespace tilery::python
