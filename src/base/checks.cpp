#include "base/checks.hpp"

#include <cstdlib>

#include "base/elements.hpp"
#include "base/overlap.hpp"

namespace tilery {
namespace {

// More than any machine addresses, and small enough that sums of a few offsets cannot wrap.
constexpr int64_t kMaxSpanBytes = int64_t{1} << 56;

}  // namespace

std::string place_of(int device) { return device == kOnHost ? "the CPU" : concat("cuda:", device); }

void Checks::reachable(std::string_view name, int device) const {
  if (device == kOnHost || devices_ == Devices::cpu_or_gpu) return;
  fail(name, " is on ", place_of(device), ", but must be on the CPU; this call has no GPU kernel");
}

void Checks::same_device(std::string_view name, int device, std::string_view other_name,
                         int other) const {
  if (device == other) return;
  fail(name, " is on ", place_of(device), ", but ", other_name, " is on ", place_of(other));
}

void Checks::in_range(std::string_view name, int64_t value, int64_t low, int64_t high) const {
  require(value >= low, name, " is ", value, ", but must be at least ", low);
  require(value <= high, name, " is ", value, ", but must be at most ", high);
}

void Checks::dtype(std::string_view name, DType found, std::initializer_list<DType> allowed) const {
  if (std::find(allowed.begin(), allowed.end(), found) != allowed.end()) return;
  std::vector<std::string> names;
  for (const DType dtype : allowed) names.emplace_back(name_of(dtype));
  fail(name, " is ", found, ", but must be ", one_of(names));
}

void Checks::float_dtype(std::string_view name, DType found) const {
  dtype(name, found, {DType::float32, DType::float16, DType::bfloat16});
}

void Checks::view(std::string_view name, const TensorView& tensor) const {
  reachable(name, tensor.device);
  require(tensor.strides.size() == tensor.rank(), name, " has shape ", tensor.shape,
          " but strides ", tensor.strides, "; it needs one stride per axis");
  // Axes of size 0 or 1 count too: their strides are still turned into bytes, and an empty
  // tensor's other sizes are still multiplied.
  int64_t span = 1;
  int64_t places = 1;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    require(tensor.shape[axis] >= 0, name, " has shape ", tensor.shape,
            ", but sizes cannot be negative");
    const int64_t stride = std::abs(greater(tensor.strides[axis], -kInt64Max));
    span = saturating_add(span, saturating_product(greater(tensor.shape[axis] - 1, 1), stride));
    places = saturating_product(places, greater(tensor.shape[axis], 1));
  }
  const int64_t bytes = size_of(tensor.dtype);  // A power of two.
  require(saturating_product(greater(span, places), bytes) <= kMaxSpanBytes, name, " has shape ",
          tensor.shape, " and strides ", tensor.strides, ", which reach past 2^56 bytes");
  if (element_count(tensor.shape) == 0) return;
  require(tensor.data != nullptr, name, " has shape ", tensor.shape, ", but its data is null");
  require((reinterpret_cast<uintptr_t>(tensor.data) & (bytes - 1)) == 0, name, " is ", tensor.dtype,
          ", but its address is not a multiple of ", bytes, "; pass an aligned copy");
}

void Checks::rank(std::string_view name, const TensorView& tensor, int rank,
                  std::string_view axes) const {
  require(tensor.rank() == rank, name, " has shape ", tensor.shape, ", but must be ", axes);
  view(name, tensor);
}

void Checks::exactly(std::string_view name, const TensorView& tensor, DType dtype,
                     const Dims& shape) const {
  this->dtype(name, tensor.dtype, {dtype});
  require(tensor.shape == shape, name, " has shape ", tensor.shape, ", but must be ", shape);
  view(name, tensor);
}

TensorView Checks::broadcast(std::string_view name, const TensorView& tensor,
                             const Dims& shape) const {
  view(name, tensor);
  TensorView wide = tensor;
  wide.shape = wide.strides = shape;
  const int added = shape.size() - tensor.rank();
  for (int axis = std::min(added, 0); axis < shape.size(); ++axis) {
    const int64_t size = axis < added ? 1 : tensor.shape[axis - added];
    require(axis >= 0 && (size == 1 || size == shape[axis]), name, " has shape ", tensor.shape,
            ", which does not broadcast to ", shape);
    wide.strides[axis] = size == 1 ? 0 : tensor.strides[axis - added];
  }
  return wide;
}

void Checks::dense(std::string_view name, const TensorView& tensor, int first_axis) const {
  if (element_count(tensor.shape) == 0) return;
  const Dims wanted = dense_strides(tensor.shape);
  for (int axis = first_axis; axis < tensor.rank(); ++axis) {
    require(tensor.shape[axis] == 1 || tensor.strides[axis] == wanted[axis], name, " has shape ",
            tensor.shape, " and strides ", tensor.strides, ", but axis ", axis,
            " must have stride ", wanted[axis], "; pass a contiguous array");
  }
}

void Checks::writable(std::string_view name, const TensorView& output,
                      std::initializer_list<std::optional<TensorView>> others) const {
  for (const std::optional<TensorView>& other : others) {
    if (other) same_device(name, output.device, "another argument", other->device);
  }
  if (element_count(output.shape) == 0) return;
  require(elements_are_distinct(output), name, " has shape ", output.shape, " and strides ",
          output.strides, ", so some of its elements share memory");
  for (const std::optional<TensorView>& other : others) {
    require(!other || !share_memory(output, *other), name,
            " overlaps another argument in memory; give it a buffer of its own");
  }
}

void Checks::spares(std::string_view name, const TensorView& output,
                    std::span<const int64_t> list) const {
  if (output.device != kOnHost) return;
  writable(name, output, {TensorView(list.data(), DType::int64, {std::ssize(list)})});
}

}  // namespace tilery
