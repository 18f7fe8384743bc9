// A list of tensors, read from its table in main memory.
#pragma once

#include "tilery_cann/device/tensors.hpp"

namespace AscendC {

template <class T>
class TensorDesc {
 public:
  void SetShapeAddr(uint64_t* shape) { shape_ = shape; }
  uint64_t GetDim() const { return rank_; }
  uint64_t GetShape(uint32_t axis) const { return shape_[axis]; }
  uint64_t GetIndex() const { return index_; }
  T* GetDataPtr() const { return data_; }
  GlobalTensor<T> GetDataObj() const {
    uint64_t count = 1;
    for (uint64_t axis = 0; axis < rank_; ++axis) count *= shape_[axis];
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(data_, count);
    return tensor;
  }

 private:
  friend class ListTensorDesc;

  uint64_t* shape_ = nullptr;
  uint64_t rank_ = 0;
  uint64_t index_ = 0;
  T* data_ = nullptr;
};

class ListTensorDesc {
 public:
  ListTensorDesc() = default;
  ListTensorDesc(void* table, uint32_t /*bytes*/ = 0, uint32_t /*count*/ = 0) { Init(table); }

  void Init(void* table, uint32_t /*bytes*/ = 0, uint32_t /*count*/ = 0) {
    table_ = static_cast<const uint64_t*>(table);
  }

  uint32_t GetSize() const {
    if (count() != 1) tilery::cann::note_list_quirk("GetSize");
    return count();
  }

  template <class T>
  T* GetDataPtr(uint32_t index) const {
    tilery::cann::check_list_index(index, count());
    return reinterpret_cast<T* const*>(addresses())[index];
  }

  template <class T>
  void GetDesc(TensorDesc<T>& desc, uint32_t index) const {
    desc.data_ = GetDataPtr<T>(index);
    const uint64_t* record = table_ + 1;
    for (uint32_t i = 0; i < index; ++i) {
      record += 1 + rank_in(record);
      if (rank_in(record) != rank_in(table_ + 1)) tilery::cann::note_list_quirk("GetDesc");
    }
    desc.index_ = index;
    desc.rank_ = rank_in(record);
    for (uint64_t axis = 0; axis < desc.rank_; ++axis) desc.shape_[axis] = record[1 + axis];
  }

 private:
  static uint32_t rank_in(const uint64_t* record) { return static_cast<uint32_t>(*record); }
  const uint64_t* addresses() const { return table_ + table_[0] / 8; }

  uint32_t count() const {
    uint32_t tensors = 0;
    for (const uint64_t* at = table_ + 1; at < addresses(); at += 1 + rank_in(at)) ++tensors;
    return tensors;
  }

  const uint64_t* table_ = nullptr;
};

}  // namespace AscendC
