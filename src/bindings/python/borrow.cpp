#include "bindings/python/borrow.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "base/elements.hpp"

namespace tilery::python {
namespace {

using Code = nb::dlpack::dtype_code;

// What an array's __array_struct__ holds, in NumPy's array interface.
struct ArrayInterface {
  static constexpr int kAligned = 0x100;
  static constexpr int kNativeOrder = 0x200;
  static constexpr int kWritable = 0x400;

  int version;
  int rank;
  char kind;
  int item_bytes;
  int flags;
  const int64_t* shape;
  const int64_t* byte_strides;
  void* data;
};

// The handles in this file are never released: that would be at exit, after the interpreter is
// gone.
nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

bool is_instance(nb::handle value, nb::handle type) {
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

nb::handle numpy_type() {
  static const nb::handle type =
      nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  return type;
}

bool is_numpy(nb::handle value) { return is_instance(value, numpy_type()); }

// With no bound method made on the way.
nb::object call_method(nb::handle object, nb::handle name) {
  PyObject* result = PyObject_CallMethodObjArgs(object.ptr(), name.ptr(), nullptr);
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(result);
}

std::string text_of(nb::handle value) { return nb::str(value).c_str(); }

std::optional<DType> dtype_of(Code code, int64_t bits) {
  const auto of_width = [&](std::initializer_list<DType> candidates) -> std::optional<DType> {
    for (const DType candidate : candidates) {
      if (size_of(candidate) * 8 == bits) return candidate;
    }
    return std::nullopt;
  };
  switch (code) {
    case Code::Bool: return of_width({DType::boolean});
    case Code::Int: return of_width({DType::int8, DType::int16, DType::int32, DType::int64});
    case Code::UInt: return of_width({DType::uint8, DType::uint16, DType::uint32, DType::uint64});
    case Code::Float: return of_width({DType::float16, DType::float32, DType::float64});
    case Code::Bfloat: return of_width({DType::bfloat16});
    default: return std::nullopt;
  }
}

class Borrower {
 public:
  Borrower(const Checks& checks, std::string_view name, nb::handle array)
      : checks_(checks), name_(name), array_(array) {}

  void require_plain() const {
    if (array_.type().is(numpy_type()) || (!is_numpy(array_) && is_plain_tensor(array_))) return;
    array_helper("require_plain")(to_python(checks_.op()), to_python(name_), array_);
  }

  // PyTorch lets a storage shrink under its views. FSDP frees its parameters that way.
  void require_storage(const void* data, std::span<const int64_t> shape,
                       std::span<const int64_t> strides, int64_t element_bytes) const {
    static const nb::handle untyped_storage = interned("untyped_storage");
    static const nb::handle storage_offset = interned("storage_offset");
    static const nb::handle nbytes = interned("nbytes");
    if (element_count(shape) == 0) return;
    const auto first = nb::cast<int64_t>(call_method(array_, storage_offset));
    // A storage with no memory can still have a size, and its views an offset from null.
    checks_.require(reinterpret_cast<intptr_t>(data) != first * element_bytes && data != nullptr,
                    name_, " has no memory behind it; it has been freed, or never had any");
    int64_t last = first;
    for (size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
    const auto held = nb::cast<int64_t>(call_method(call_method(array_, untyped_storage), nbytes));
    checks_.require(last < held / element_bytes, name_, " reaches ", (last + 1) * element_bytes,
                    " bytes into its storage, which holds only ", held, "; it has been resized");
  }

  void require_storage() const {
    try {
      require_storage(PyLong_AsVoidPtr(array_.attr("data_ptr")().ptr()),
                      nb::cast<std::vector<int64_t>>(array_.attr("shape")),
                      nb::cast<std::vector<int64_t>>(array_.attr("stride")()),
                      nb::cast<int64_t>(array_.attr("element_size")()));
    } catch (const nb::python_error&) {
      refuse_layout();
    }
  }

  Borrowed from_numpy(bool writable) const {
    static const nb::handle attribute = interned("__array_struct__");
    nb::object capsule = array_.attr(attribute);
    const auto& face = *static_cast<ArrayInterface*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
    const DType dtype = known(dtype_of(code_of(face.kind), int64_t{face.item_bytes} * 8));
    checks_.require(!writable || (face.flags & ArrayInterface::kWritable) != 0, name_,
                    " is read-only, but must be written to");
    if ((face.flags & ArrayInterface::kNativeOrder) == 0) {
      checks_.fail(name_, " is byte-swapped (", text_of(array_.attr("dtype").attr("str")),
                   "); convert it first");
    }
    checks_.require((face.flags & ArrayInterface::kAligned) != 0, name_, " is not aligned to its ",
                    dtype, " elements; copy it first");
    Dims strides = dims(face.byte_strides, face.rank);
    for (int axis = 0; axis < face.rank; ++axis) {
      strides[axis] >>= __builtin_ctz(face.item_bytes);
    }
    return {{face.data, dtype, dims(face.shape, face.rank), strides}, std::move(capsule)};
  }

  Borrowed from_torch() const {
    static const nb::handle is_neg = interned("is_neg");
    checks_.require(call_method(array_, is_neg).is(nb::bool_(false)), name_,
                    " is a lazily negated view; call resolve_neg() on it first");
    Borrowed borrowed = from_dlpack();
    const MutableTensorView& view = borrowed.view;
    require_storage(view.data, view.shape, view.strides, size_of(view.dtype));
    return borrowed;
  }

  Borrowed from_dlpack() const {
    static const nb::handle is_cpu = interned("is_cpu");
    static const nb::handle to_dlpack =
        nb::object(nb::module_::import_("torch.utils.dlpack").attr("to_dlpack")).release();
    const bool on_cpu = array_.attr(is_cpu).is(nb::bool_(true));
    if (!on_cpu && !is_on_gpu(array_)) {
      checks_.fail(name_, " is on ", text_of(array_.attr("device")),
                   ", but must be on the CPU or a CUDA device");
    }
    nb::object capsule;
    try {
      capsule = to_dlpack(array_);
    } catch (const nb::python_error&) {
      refuse_layout();
    }
    const auto& tensor =
        *static_cast<nb::dlpack::dltensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
    const DType dtype = known(dtype_of(static_cast<Code>(tensor.dtype.code), tensor.dtype.bits));
    const Dims shape = dims(tensor.shape, tensor.ndim);
    MutableTensorView view{
        static_cast<std::byte*>(tensor.data) + tensor.byte_offset, dtype, shape,
        tensor.strides != nullptr ? dims(tensor.strides, tensor.ndim) : dense_strides(shape)};
    view.device = on_cpu ? kOnHost : tensor.device.device_id;
    return {view, std::move(capsule)};
  }

 private:
  [[noreturn]] void refuse_layout() const {
    checks_.fail(name_,
                 " has a dtype or layout that cannot be shared without a copy; pass a plain, "
                 "contiguous array");
  }

  Code code_of(char kind) const {
    switch (kind) {
      case 'b': return Code::Bool;
      case 'i': return Code::Int;
      case 'u': return Code::UInt;
      case 'f': return Code::Float;
      default: break;
    }
    const nb::str name(array_.attr("dtype").attr("type").attr("__name__"));
    return std::string_view(name.c_str()) == "bfloat16" ? Code::Bfloat : Code::Complex;
  }

  DType known(std::optional<DType> dtype) const {
    if (dtype) return *dtype;
    checks_.fail(name_, "'s dtype is ", text_of(array_.attr("dtype")),
                 ", but must be bool, an integer or a float of 16 bits or more");
  }

  Dims dims(const int64_t* values, int rank) const {
    checks_.require(rank <= Dims::kMaxRank, name_, " has ", rank, " axes, but the limit is ",
                    Dims::kMaxRank);
    return Dims(std::span(values, rank));
  }

  const Checks& checks_;
  std::string_view name_;
  nb::handle array_;
};

}  // namespace

// PyTorch is not imported for the asking: a caller who has a tensor has imported it already.
bool is_torch(nb::handle value) {
  static nb::handle type;
  if (!type.is_valid()) {
    const nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (!torch.is_valid() || !nb::hasattr(torch, "Tensor")) return false;
    type = nb::object(torch.attr("Tensor")).release();
  }
  return is_instance(value, type);
}

bool is_plain_tensor(nb::handle value) {
  if (!is_torch(value)) return false;
  static const nb::handle torch = nb::module_::import_("torch").release();
  static const nb::handle tensor = nb::object(torch.attr("Tensor")).release();
  static const nb::handle parameter = nb::object(torch.attr("nn").attr("Parameter")).release();
  return value.type().is(tensor) || value.type().is(parameter);
}

bool is_array(nb::handle value) { return is_numpy(value) || is_torch(value); }

bool is_on_gpu(nb::handle value) {
  static const nb::handle is_cuda = interned("is_cuda");
  return !is_numpy(value) && is_torch(value) && value.attr(is_cuda).is(nb::bool_(true));
}

void mark_changed(nb::handle array) {
  // A tensor made in inference mode counts no writes, and PyTorch 2.4 raises an error for one.
  static const nb::handle is_inference = interned("is_inference");
  if (is_numpy(array) || array.attr(is_inference)().is(nb::bool_(true))) return;
  static const nb::handle increment_version =
      nb::object(nb::module_::import_("torch.autograd.graph").attr("increment_version")).release();
  PythonFunction{increment_version}(array);
}

PythonFunction array_helper(const char* name) {
  static const nb::handle module = nb::module_::import_("tilery._ops._arrays").release();
  return PythonFunction(nb::object(module.attr(name)));
}

nb::object new_array(const Checks& checks, nb::handle like, DType dtype, const Dims& shape,
                     int device) {
  // By kind, dtype and device: what makes an array from a shape.
  static std::map<std::tuple<bool, DType, int>, nb::handle> makers;
  const bool tensor = device != kOnHost || (!is_numpy(like) && is_torch(like));
  nb::handle& maker = makers[{tensor, dtype, device}];
  if (!maker.is_valid())
    maker = array_helper("array_maker")(tensor, to_python(dtype), device).release();
  try {
    return PythonFunction(maker)(to_python(shape));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    checks.fail("cannot allocate a ", dtype, " result of shape ", shape);
  }
}

void require_untraced(const Checks& checks) {
  static const PythonFunction is_traced = array_helper("is_traced");
  checks.require(is_traced().is(nb::bool_(false)),
                 "PyTorch is tracing or transforming this call, but cannot record it; make it "
                 "outside the tracer, dispatch mode or transform");
}

void require_readable(const Checks& checks, std::string_view name, nb::handle array) {
  const Borrower borrower(checks, name, array);
  if (is_numpy(array)) return borrower.require_plain();
  require_untraced(checks);
  borrower.require_plain();
  borrower.require_storage();
}

Borrowed borrow_array(const Checks& checks, std::string_view name, nb::handle array,
                      bool writable) {
  if (!is_array(array)) {
    checks.fail(name, " is a ", text_of(array.type().attr("__name__")),
                ", but must be a NumPy array or a PyTorch tensor");
  }
  const Borrower borrower(checks, name, array);
  borrower.require_plain();
  return is_numpy(array) ? borrower.from_numpy(writable) : borrower.from_torch();
}

Borrowed borrow_new_array(const Checks& checks, nb::handle array) {
  const Borrower borrower(checks, "out", array);
  borrower.require_plain();
  return is_numpy(array) ? borrower.from_numpy(true) : borrower.from_dlpack();
}

}  // namespace tilery::python
