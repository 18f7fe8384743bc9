// Registration of an operator's functions.
#pragma once

#include <initializer_list>

#include "tilery_cann/host/contexts.hpp"

#define TILERY_CANN_PASTE(a, b) a##b
#define TILERY_CANN_JOIN(a, b) TILERY_CANN_PASTE(a, b)
#define TILERY_CANN_UNIQUE TILERY_CANN_JOIN(tilery_registration_, __COUNTER__)

namespace gert {

// Registrations of one operator, from whichever file, change the same object.
class OpImplRegisterV2 {
 public:
  template <class Context>
  using Function = ge::graphStatus (*)(Context*);
  using Indices = std::initializer_list<int32_t>;
  using Self = OpImplRegisterV2;

  static Self& of(const char* op);

  Self& Tiling(Function<TilingContext> function, size_t max_bytes = 2048);
  template <class Info>
  Self& TilingParse(Function<TilingParseContext> function) {
    parse_ = function;
    make_info_ = []() -> void* { return new Info(); };
    return *this;
  }
  Self& InferShape(Function<InferShapeContext> function);
  Self& InferDataType(Function<InferDataTypeContext> function);
  Self& InferShapeRange(Function<InferShapeRangeContext> /*function*/) { return *this; }
  Self& InferOutDataTypeSameWithFirstInput();
  Self& InputsDataDependency(Indices inputs);
  Self& TilingInputsDataDependency(Indices inputs, std::initializer_list<int> /*where*/ = {}) {
    return InputsDataDependency(inputs);
  }
  Self& OutputShapeDependOnCompute(Indices outputs);
  template <class... Default>
  Self& PrivateAttr(const char* /*name*/, const Default&... /*value*/) {
    return *this;
  }

  Function<TilingContext> tiling_ = nullptr;
  Function<TilingParseContext> parse_ = nullptr;
  Function<InferShapeContext> infer_shape_ = nullptr;
  Function<InferDataTypeContext> infer_dtype_ = nullptr;
  void* (*make_info_)() = nullptr;
  size_t max_tiling_bytes_ = 0;
  std::vector<int32_t> value_inputs_;
  std::vector<int32_t> computed_outputs_;
};

}  // namespace gert

#define IMPL_OP(op) \
  [[maybe_unused]] static auto& TILERY_CANN_UNIQUE = ::gert::OpImplRegisterV2::of(#op)
#define IMPL_OP_OPTILING(op) IMPL_OP(op)
#define IMPL_OP_INFERSHAPE(op) IMPL_OP(op)
