// Brings small host arrays to the device as kernel arguments. Unlike a copy, that never waits,
// and a captured graph keeps the values themselves and not their address.
#pragma once

#include "gpu/device.cuh"

namespace tilery::gpu {

struct Parcel {
  static constexpr int64_t kWords = 960;  // Arguments may take 4 KB.

  int32_t* to;
  int32_t words[kWords];

  TILERY_DEVICE void operator()(int64_t i) const { to[i] = words[i]; }
};

template <class WordAt>
void upload(const Queue& queue, int32_t* to, int64_t count, const WordAt& word_at) {
  for (int64_t first = 0; first < count; first += Parcel::kWords) {
    Parcel parcel{.to = to + first, .words = {}};
    const int64_t words = lesser(count - first, Parcel::kWords);
    for (int64_t i = 0; i < words; ++i) parcel.words[i] = static_cast<int32_t>(word_at(first + i));
    for_each(queue, words, parcel);
  }
}

}  // namespace tilery::gpu
