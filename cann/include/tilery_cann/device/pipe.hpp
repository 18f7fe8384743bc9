// The pipe that hands out UB, with its buffers and queues.
#pragma once

#include "tilery_cann/device/tensors.hpp"

namespace AscendC {

template <TPosition kPosition = TPosition::LCM>
class TBuf {
 public:
  template <class T>
  LocalTensor<T> Get() const {
    return {start_, bytes_};
  }
  template <class T>
  LocalTensor<T> Get(uint32_t count) const {
    return GetWithOffset<T>(count, 0);
  }
  template <class T>
  LocalTensor<T> GetWithOffset(uint32_t count, uint32_t byte_offset) const {
    return {start_, count * int64_t{sizeof(T)}, byte_offset};
  }

  // A buffer takes a queue's calls too, but orders nothing.
  template <class T>
  LocalTensor<T> AllocTensor() const {
    return Get<T>();
  }
  template <class T>
  LocalTensor<T> DeQue() const {
    return Get<T>();
  }
  template <class T>
  bool EnQue(const LocalTensor<T>& /*tensor*/) const {
    return true;
  }
  template <class T>
  void FreeTensor(const LocalTensor<T>& /*tensor*/) const {}

 private:
  friend class TPipe;

  uint8_t* start_ = nullptr;
  int64_t bytes_ = 0;
};

template <TPosition kFrom, TPosition kTo, int32_t kDepth, auto kMask = 0>
class TQueBind {
 public:
  template <class T>
  LocalTensor<T> AllocTensor() const {
    return {tilery::cann::queue_allocate(queue_), bytes_};
  }
  template <class T>
  bool EnQue(const LocalTensor<T>& tensor) const {
    return EnQue<kFrom, kTo>(tensor);
  }
  template <TPosition kSource, TPosition kTarget, class T>
  bool EnQue(const LocalTensor<T>& tensor) const {
    tilery::cann::queue_push(queue_, {kSource, kTarget}, tensor.operand().buffer);
    return true;
  }
  template <class T>
  LocalTensor<T> DeQue() const {
    return {tilery::cann::queue_pop(queue_), bytes_};
  }
  template <TPosition kSource, TPosition kTarget, class T>
  LocalTensor<T> DeQue() const {
    return DeQue<T>();
  }
  template <class T>
  void FreeTensor(const LocalTensor<T>& tensor) const {
    tilery::cann::queue_free(queue_, tensor.operand().buffer);
  }
  // A queue of depth 0 fills in the caller's tensor.
  template <class T>
  void AllocTensor(LocalTensor<T>& tensor) const {
    tensor = AllocTensor<T>();
  }
  template <class T>
  void DeQue(LocalTensor<T>& tensor) const {
    tensor = DeQue<T>();
  }
  void FreeAllEvent() const { tilery::cann::queue_release_events(queue_); }
  int32_t GetTensorCountInQue() const { return tilery::cann::queue_length(queue_); }
  bool HasTensorInQue() const { return GetTensorCountInQue() > 0; }
  bool VacantInQue() const { return GetTensorCountInQue() < kDepth; }
  bool HasIdleBuffer() const { return tilery::cann::queue_free_copies(queue_) > 0; }

 private:
  friend class TPipe;

  int32_t queue_ = -1;
  int64_t bytes_ = 0;
};

template <TPosition kPosition, int32_t kDepth, auto kMask = 0>
class TQue : public TQueBind<kPosition == TPosition::VECIN ? TPosition::GM : kPosition,
                             kPosition == TPosition::VECOUT ? TPosition::GM : kPosition, kDepth> {};

class TPipe {
 public:
  TPipe() { tilery::cann::open_pipe(this); }
  ~TPipe() { Destroy(); }

  void Init() { tilery::cann::open_pipe(this); }
  void Reset() { tilery::cann::reset_pipe(this); }
  void Destroy() { tilery::cann::close_pipe(this); }

  template <TPosition kFrom, TPosition kTo, int32_t kDepth, auto kMask>
  bool InitBuffer(TQueBind<kFrom, kTo, kDepth, kMask>& queue, uint8_t copies, uint32_t bytes) {
    queue.queue_ = tilery::cann::make_queue(this, {kFrom, kTo}, kDepth, copies, bytes);
    queue.bytes_ = (bytes + int64_t{31}) / 32 * 32;
    return true;
  }
  template <TPosition kPosition>
  bool InitBuffer(TBuf<kPosition>& buffer, uint32_t bytes) {
    buffer.start_ = tilery::cann::make_buffer(this, kPosition, bytes);
    buffer.bytes_ = (bytes + int64_t{31}) / 32 * 32;
    return true;
  }

  TEventID FetchEventID(HardEvent event) const { return tilery::cann::free_event_id(event, false); }
  template <HardEvent kEvent>
  TEventID FetchEventID() const {
    return FetchEventID(kEvent);
  }
  template <HardEvent kEvent>
  TEventID AllocEventID() const {
    return tilery::cann::free_event_id(kEvent, true);
  }
  template <HardEvent kEvent>
  void ReleaseEventID(TEventID id) const {
    tilery::cann::release_event_id(kEvent, id);
  }
};

template <class T, TPosition kPosition>
bool PopStackBuffer(LocalTensor<T>& tensor) {
  uint32_t bytes = 0;
  uint8_t* start = tilery::cann::scratch_region("PopStackBuffer", 1, &bytes);
  tensor = {start, bytes};
  return true;
}

}  // namespace AscendC

inline AscendC::TPipe* GetTPipePtr() {
  return static_cast<AscendC::TPipe*>(tilery::cann::latest_pipe());
}

namespace AscendC {
using ::GetTPipePtr;
}  // namespace AscendC
