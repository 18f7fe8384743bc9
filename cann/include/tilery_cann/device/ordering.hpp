// Events, barriers and the scalar cache.
#pragma once

#include "tilery_cann/device/tensors.hpp"

inline void set_flag(pipe_t from, pipe_t to, int32_t id) {
  tilery::cann::set_event(static_cast<AscendC::HardEvent>(8 * from + to), id);
}

inline void wait_flag(pipe_t from, pipe_t to, int32_t id) {
  tilery::cann::wait_event(static_cast<AscendC::HardEvent>(8 * from + to), id);
}

inline void pipe_barrier(pipe_t unit) { tilery::cann::barrier(unit); }

namespace AscendC {

template <HardEvent kEvent>
void SetFlag(int32_t id) {
  tilery::cann::set_event(kEvent, id);
}

template <HardEvent kEvent>
void WaitFlag(int32_t id) {
  tilery::cann::wait_event(kEvent, id);
}

template <pipe_t kFrom, pipe_t kTo>
struct TQueSync {
  void SetFlag(int32_t id) const { set_flag(kFrom, kTo, id); }
  void WaitFlag(int32_t id) const { wait_flag(kFrom, kTo, id); }
};

template <pipe_t kUnit>
void PipeBarrier() {
  tilery::cann::barrier(kUnit);
}

template <bool kVectorOnly = true>
void SyncAll() {
  tilery::cann::meet(0);
}

template <bool kVectorOnly = true>
void SyncAll(const GlobalTensor<int32_t>& /*gm*/, const LocalTensor<int32_t>& /*ub*/,
             int32_t blocks = 0) {
  tilery::cann::meet(blocks);
}

enum class CacheLine { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst { CACHELINE_ALL, CACHELINE_OUT };

template <class T, CacheLine kLines, DcciDst = DcciDst::CACHELINE_ALL>
void DataCacheCleanAndInvalid(const GlobalTensor<T>& gm) {
  tilery::cann::flush_cache(kLines == CacheLine::SINGLE_CACHE_LINE ? gm.GetPhyAddr() : nullptr);
}

}  // namespace AscendC
