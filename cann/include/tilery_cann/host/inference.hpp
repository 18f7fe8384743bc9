// Namespace Ops::Base: common shape inferences, and reading constant inputs.
#pragma once

#include "tilery_cann/floats.hpp"
#include "tilery_cann/host/base.hpp"

namespace tilery::cann {

ge::graphStatus reduce_dims(const gert::Shape& shape, const std::vector<int64_t>& axes, bool keep,
                            gert::Shape& out);

// False unless the tensor has data, of an integer dtype of 32 or 64 bits.
bool read_integers(const gert::Tensor* tensor, std::vector<int64_t>& values);

}  // namespace tilery::cann

namespace Ops::Base {

ge::graphStatus InferShape4Elewise(gert::InferShapeContext* context);
ge::graphStatus InferShape4Broadcast(gert::InferShapeContext* context);
ge::graphStatus InferShape4Broadcast(gert::InferShapeContext* context, size_t inputs);
ge::graphStatus InferShape4Reduce(gert::InferShapeContext* context);
bool BroadcastShape(const gert::Shape* a, const gert::Shape* b, gert::Shape* out);
bool BroadcastShape(const std::vector<const gert::Shape*>& shapes, gert::Shape* out);

template <class T>
ge::graphStatus ReduceDimsWithKeepDims(const gert::Shape* x, const T* axes, int32_t count,
                                       gert::Shape* out) {
  return tilery::cann::reduce_dims(*x, {axes, axes + count}, true, *out);
}

template <class T>
ge::graphStatus ReduceDimsWithoutKeepDims(const gert::Shape* x, const T* axes, int32_t count,
                                          gert::Shape* out) {
  return tilery::cann::reduce_dims(*x, {axes, axes + count}, false, *out);
}

template <class T>
ge::graphStatus ReduceDims(const gert::Shape* x, const gert::Tensor* axes, int32_t count, bool keep,
                           gert::Shape* out) {
  const T* values = axes->GetData<T>();
  if (values == nullptr && count > 0) return ge::GRAPH_FAILED;
  return tilery::cann::reduce_dims(*x, {values, values + count}, keep, *out);
}

template <class Context, class T>
bool GetConstInt(Context* context, int64_t input, T& out) {
  std::vector<int64_t> values;
  if (!tilery::cann::read_integers(context->GetInputTensor(input), values)) return false;
  if (!values.empty()) out = static_cast<T>(values[0]);
  return !values.empty();
}

template <class Context>
bool GetConstIntToShape(Context* context, int64_t input, gert::Shape& out) {
  std::vector<int64_t> values;
  if (!tilery::cann::read_integers(context->GetInputTensor(input), values)) return false;
  out.SetScalar();
  for (const int64_t value : values) out.AppendDim(value);
  return true;
}

template <class T>
bool GetValueToShape(const gert::Tensor* tensor, gert::Shape& out) {
  const T* values = tensor->GetData<T>();
  if (values == nullptr) return false;
  out.SetScalar();
  for (int64_t i = 0; i < tensor->GetShapeSize(); ++i) out.AppendDim(values[i]);
  return true;
}

// It has no infinity or NaN. A uint16_t is taken as bits when constructing, but not when assigning.
struct fp16_t {
  fp16_t() = default;
  fp16_t(uint16_t bits) : val(bits) {}
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  fp16_t(T number) : val(tilery::cann::to_half(static_cast<float>(number))) {
    if ((val & 0x7C00) == 0x7C00) val = (val & 0x8000) | 0x7BFF;
  }
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  fp16_t& operator=(T number) {
    val = fp16_t(static_cast<float>(number)).val;
    return *this;
  }

  float toFloat() const {
    const bool is_top = (val & 0x7C00) == 0x7C00;
    return is_top ? 2 * tilery::cann::from_half(val - 0x400) : tilery::cann::from_half(val);
  }
  operator float() const { return toFloat(); }

  uint16_t val = 0;
};

struct bfloat16 {
  struct from_bits_t {};
  static constexpr from_bits_t from_bits() { return {}; }

  bfloat16() = default;
  constexpr bfloat16(uint16_t bits, from_bits_t /*tag*/) : value(bits) {}
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  bfloat16(T number) : value(tilery::cann::to_bfloat16(static_cast<float>(number))) {}
  operator float() const { return tilery::cann::from_bfloat16(value); }

  uint16_t value = 0;
};

}  // namespace Ops::Base
