// Views of main memory and of UB.
#pragma once

#include "tilery_cann/device/runner.hpp"

namespace tilery::cann {

// A vector call that waits to be given its destination.
template <class Work>
struct Deferred {
  Work work;
};
template <class Work>
Deferred(Work) -> Deferred<Work>;

}  // namespace tilery::cann

namespace AscendC {

enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL };
enum class CacheRwMode { READ, WRITE, RW };

template <class T>
class GlobalTensor {
 public:
  using PrimType = T;

  void SetGlobalBuffer(T* address, uint64_t count = 0) {
    address_ = address;
    count_ = count;
  }
  GlobalTensor operator[](uint64_t offset) const {
    GlobalTensor view;
    view.SetGlobalBuffer(address_ + offset, count_ > offset ? count_ - offset : 0);
    return view;
  }
  T& operator()(uint64_t i) const { return address_[i]; }
  T GetValue(uint64_t i) const { return address_[i]; }
  void SetValue(uint64_t i, T value) const { address_[i] = value; }
  T* GetPhyAddr(uint64_t offset = 0) const { return address_ + offset; }
  uint64_t GetSize() const { return count_; }
  template <CacheRwMode = CacheRwMode::RW>
  void SetL2CacheHint(CacheMode /*mode*/) const {}
  template <class U>
  GlobalTensor<U> ReinterpretCast() const {
    GlobalTensor<U> view;
    view.SetGlobalBuffer(reinterpret_cast<U*>(address_), count_ * sizeof(T) / sizeof(U));
    return view;
  }

  tilery::cann::Operand operand() const {
    return {address_, nullptr, sizeof(T), tilery::cann::kNumber<T>};
  }

 private:
  T* address_ = nullptr;
  uint64_t count_ = 0;
};

template <class T>
class LocalTensor {
 public:
  using PrimType = T;

  LocalTensor() = default;
  LocalTensor(TPosition /*position*/, uint32_t byte_offset, uint32_t count)
      : LocalTensor(tilery::cann::ub_address(byte_offset), count * sizeof(T)) {}
  LocalTensor(uint8_t* buffer, int64_t bytes, int64_t byte_offset = 0)
      : buffer_(buffer), address_(reinterpret_cast<T*>(buffer + byte_offset)), bytes_(bytes) {}

  // Of a formula such as `a + b`. See formulas.hpp.
  template <class Work>
  LocalTensor& operator=(const tilery::cann::Deferred<Work>& formula) {
    formula.work(*this);
    return *this;
  }

  // Addresses in UB have 32 bits, so an offset that has wrapped leads backwards.
  LocalTensor operator[](uint32_t offset) const {
    const int64_t skipped = static_cast<int32_t>(offset * sizeof(T));
    return {buffer_, bytes_ - skipped, byte_offset() + skipped};
  }
  T& operator()(uint32_t i) const { return address_[static_cast<int32_t>(i)]; }
  T GetValue(uint32_t i) const { return address_[static_cast<int32_t>(i)]; }
  template <class Value = T>
  void SetValue(uint32_t i, Value value) const {
    const T converted = static_cast<T>(value);
    address_[static_cast<int32_t>(i)] = converted;
  }
  template <class U>
  LocalTensor<U> ReinterpretCast() const {
    return {buffer_, bytes_, byte_offset()};
  }
  uint32_t GetSize() const { return bytes_ / sizeof(T); }
  uint32_t GetLength() const { return bytes_; }
  void SetSize(uint32_t count) { bytes_ = count * sizeof(T); }
  T* GetPhyAddr(uint32_t offset = 0) const { return address_ + offset; }

  tilery::cann::Operand operand() const {
    return {address_, buffer_, sizeof(T), tilery::cann::kNumber<T>};
  }

 private:
  int64_t byte_offset() const { return reinterpret_cast<const uint8_t*>(address_) - buffer_; }

  uint8_t* buffer_ = nullptr;
  T* address_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace AscendC
