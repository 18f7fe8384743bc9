// What the kernels here have in common.
#pragma once

#include "kernel_operator.h"

namespace tilery::cann_ops {

struct Share {
  int64_t begin;
  int64_t end;
};

// Part `j` of `items` that are dealt to `takers`. The first parts are the longer ones.
__aicore__ inline Share share_of(int64_t items, int64_t takers, int64_t j) {
  const int64_t each = items / takers;
  const int64_t longer = items % takers;
  const int64_t begin = j * each + AscendC::Std::min(j, longer);
  return {begin, begin + each + (j < longer ? 1 : 0)};
}

template <class T>
__aicore__ AscendC::GlobalTensor<T> global(GM_ADDR address) {
  AscendC::GlobalTensor<T> tensor;
  tensor.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(address));
  return tensor;
}

template <class T>
__aicore__ AscendC::LocalTensor<T> allocate(AscendC::TPipe& pipe, int64_t elements) {
  AscendC::TBuf<AscendC::TPosition::VECCALC> buffer;
  pipe.InitBuffer(buffer, elements * sizeof(T));
  return buffer.Get<T>();
}

template <class T>
__aicore__ void load(const AscendC::LocalTensor<T>& to, const AscendC::GlobalTensor<T>& from,
                     int64_t elements) {
  const AscendC::DataCopyExtParams run(1, elements * sizeof(T), 0, 0, 0);
  AscendC::DataCopyPad(to, from, run, AscendC::DataCopyPadExtParams<T>());
}

template <class T>
__aicore__ void store(const AscendC::GlobalTensor<T>& to, const AscendC::LocalTensor<T>& from,
                      int64_t elements) {
  AscendC::DataCopyPad(to, from, AscendC::DataCopyExtParams(1, elements * sizeof(T), 0, 0, 0));
}

// All that one unit has been given ends before the other unit's next call starts.
template <AscendC::HardEvent kEvent>
__aicore__ void order() {
  const auto id = static_cast<event_t>(GetTPipePtr()->FetchEventID(kEvent));
  AscendC::SetFlag<kEvent>(id);
  AscendC::WaitFlag<kEvent>(id);
}

}  // namespace tilery::cann_ops
