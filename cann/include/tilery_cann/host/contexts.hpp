// What the runtime hands to an operator's functions. A process makes one call of one operator,
// so every context is a view of that call.
#pragma once

#include <typeinfo>

#include "tilery_cann/host/platform.hpp"
#include "tilery_cann/host/values.hpp"

namespace tilery::cann {

// Each gives null if there is no such tensor.
gert::Tensor* input_at(size_t position);
gert::Tensor* input_of(size_t declaration, size_t member);
gert::Tensor* output_at(size_t position);

const gert::StorageShape* storage_shape_of(const gert::Tensor* tensor);
gert::Shape* shape_of(gert::Tensor* tensor);
ge::DataType dtype_of(const gert::Tensor* tensor);
inline const gert::Tensor* tensor_of(const gert::Tensor* tensor) { return tensor; }
inline const gert::CompileTimeTensorDesc* desc_of(const gert::Tensor* tensor) { return tensor; }

void* compile_info();

}  // namespace tilery::cann

// The four ways to name an input: by position, and three by declaration.
#define TILERY_CANN_INPUT_GETTERS(What, view)                                                  \
  auto GetInput##What(size_t i) const { return view(tilery::cann::input_at(i)); }              \
  auto GetOptionalInput##What(size_t ir) const { return view(tilery::cann::input_of(ir, 0)); } \
  auto GetRequiredInput##What(size_t ir) const { return view(tilery::cann::input_of(ir, 0)); } \
  auto GetDynamicInput##What(size_t ir, size_t k) const {                                      \
    return view(tilery::cann::input_of(ir, k));                                                \
  }

namespace gert {

class AnchorInstanceInfo {
 public:
  size_t GetInstanceNum() const { return count_; }
  size_t GetInstanceStart() const { return start_; }

  size_t start_ = 0;
  size_t count_ = 0;
};

class ComputeNodeInfo {
 public:
  const char* GetNodeName() const;
  const char* GetNodeType() const { return GetNodeName(); }
  size_t GetInputsNum() const;
  size_t GetOutputsNum() const;
  size_t GetIrInputsNum() const;
  const AnchorInstanceInfo* GetInputInstanceInfo(size_t ir) const;
  const AnchorInstanceInfo* GetOutputInstanceInfo(size_t ir) const;
};

class ExtendedKernelContext {
 public:
  const ComputeNodeInfo* GetComputeNodeInfo() const { return &node_; }
  const char* GetNodeName() const { return node_.GetNodeName(); }
  const char* GetNodeType() const { return node_.GetNodeType(); }
  const RuntimeAttrs* GetAttrs() const { return &attrs_; }
  size_t GetComputeNodeInputNum() const { return node_.GetInputsNum(); }
  size_t GetComputeNodeOutputNum() const { return node_.GetOutputsNum(); }
  auto GetIrInputInstanceInfo(size_t ir) const { return node_.GetInputInstanceInfo(ir); }
  auto GetIrOutputInstanceInfo(size_t ir) const { return node_.GetOutputInstanceInfo(ir); }
  TILERY_CANN_INPUT_GETTERS(Desc, tilery::cann::desc_of)
  const CompileTimeTensorDesc* GetOutputDesc(size_t i) const { return tilery::cann::output_at(i); }

 private:
  ComputeNodeInfo node_;
  RuntimeAttrs attrs_;
};

class TilingParseContext : public ExtendedKernelContext {
 public:
  fe::PlatFormInfos* GetPlatformInfo() const;
  const char* GetCompiledJson() const { return "{}"; }
  template <class T>
  T* GetCompiledInfo() const {
    return static_cast<T*>(tilery::cann::compile_info());
  }
};

class TilingContext : public ExtendedKernelContext {
 public:
  TILERY_CANN_INPUT_GETTERS(Shape, tilery::cann::storage_shape_of)
  TILERY_CANN_INPUT_GETTERS(Tensor, tilery::cann::tensor_of)
  const StorageShape* GetOutputShape(size_t i) const {
    return tilery::cann::storage_shape_of(tilery::cann::output_at(i));
  }
  fe::PlatFormInfos* GetPlatformInfo() const;
  template <class T = void>
  const T* GetCompileInfo() const {
    return static_cast<const T*>(tilery::cann::compile_info());
  }
  bool InputIsView(size_t /*i*/) const { return false; }
  bool DynamicInputIsView(size_t /*ir*/, size_t /*k*/) const { return false; }
  const Stride* GetInputStride(size_t /*i*/) const { return nullptr; }
  const Stride* GetDynamicInputStride(size_t /*ir*/, size_t /*k*/) const { return nullptr; }
  int32_t GetDeterministic() const { return 0; }

  ge::graphStatus SetBlockDim(uint32_t blocks);
  ge::graphStatus SetSimdNumBlocks(uint32_t blocks) { return SetBlockDim(blocks); }
  uint32_t GetBlockDim() const { return block_dim_; }
  uint32_t GetSimdNumBlocks() const { return block_dim_; }
  ge::graphStatus SetTilingKey(uint64_t key);
  uint64_t GetTilingKey() const { return key_; }
  ge::graphStatus SetScheduleMode(uint32_t mode) { return keep(schedule_mode_, mode); }
  uint32_t GetScheduleMode() const { return schedule_mode_; }
  ge::graphStatus SetLocalMemorySize(uint32_t bytes) { return keep(local_bytes_, bytes); }
  ge::graphStatus SetDynUBufSize(uint32_t bytes) { return SetLocalMemorySize(bytes); }
  uint32_t GetLocalMemorySize() const { return local_bytes_; }
  ge::graphStatus SetNeedAtomic(bool needed) { return keep(needs_atomic_, needed); }
  bool NeedAtomic() const { return needs_atomic_; }

  size_t* GetWorkspaceSizes(size_t count);
  size_t GetWorkspaceNum() const { return workspace_count_; }

  TilingData* GetRawTilingData() const { return &data_; }
  template <class T>
  T* GetTilingData() {
    if (sizeof(T) > data_.GetCapacity()) return nullptr;
    data_type_ = &typeid(T);
    data_.SetDataSize(sizeof(T));
    return static_cast<T*>(data_.GetData());
  }

  mutable TilingData data_;
  const std::type_info* data_type_ = nullptr;
  std::string block_dim_line_;  // Where each was set, for a finding about it.
  std::string key_line_;

 private:
  template <class T>
  static ge::graphStatus keep(T& member, T value) {
    member = value;
    return ge::GRAPH_SUCCESS;
  }

  uint32_t block_dim_ = 0;
  uint64_t key_ = 0;
  uint32_t schedule_mode_ = 0;
  uint32_t local_bytes_ = 0;
  bool needs_atomic_ = false;
  size_t workspace_count_ = 0;
  size_t workspaces_[16] = {};
};

class InferShapeContext : public ExtendedKernelContext {
  static const Shape* view(Tensor* tensor) { return tilery::cann::shape_of(tensor); }

 public:
  TILERY_CANN_INPUT_GETTERS(Shape, view)
  TILERY_CANN_INPUT_GETTERS(Tensor, tilery::cann::tensor_of)
  Shape* GetOutputShape(size_t i) const {
    return tilery::cann::shape_of(tilery::cann::output_at(i));
  }
};

class InferDataTypeContext : public ExtendedKernelContext {
 public:
  TILERY_CANN_INPUT_GETTERS(DataType, tilery::cann::dtype_of)
  ge::DataType GetOutputDataType(size_t i) const {
    return tilery::cann::dtype_of(tilery::cann::output_at(i));
  }
  ge::graphStatus SetOutputDataType(size_t i, ge::DataType dtype);
};

// Functions that take this must compile, but one call of an operator has no step for them.
class InferShapeRangeContext : public ExtendedKernelContext {
  template <class T>
  static const Range<T>* none(const Tensor* /*tensor*/) {
    return nullptr;
  }

 public:
  TILERY_CANN_INPUT_GETTERS(ShapeRange, none<Shape>)
  TILERY_CANN_INPUT_GETTERS(TensorRange, none<Tensor>)
  Range<Shape>* GetOutputShapeRange(size_t /*i*/) const { return nullptr; }
};

}  // namespace gert
