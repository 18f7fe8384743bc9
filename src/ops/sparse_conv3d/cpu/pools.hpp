// Pools and their gradients. Each gathers, so no two threads add to one place.
#pragma once

#include "ops/sparse_conv3d/cpu/block_walk.hpp"

namespace tilery::TILERY_ISA {

// Replaces each vector of the block's sums by update(sums, features, input, output, channel).
template <class Update>
TILERY_INLINE void fold_pairs(const ConvJob& job, const BlockWalk& walk, const Update& update) {
  const int64_t channels = job.out_channels;
  with_float_type(job.dtype, [&]<class T>(T) {
    walk.for_each_pair<T>([&](const T* row, int64_t input, int64_t output) TILERY_INLINE_LAMBDA {
      float* sums = walk.sums_of(output);
      for (int64_t c = 0; c < channels; c += kLanes) {
        store(sums + c,
              update(load<F32>(sums + c), load_floats(row + c, channels - c), input, output, c));
      }
    });
  });
}

TILERY_INLINE I32 is_number(F32 values) { return abs(values) <= kInfinity; }

inline void max_pool(const ConvJob& job, Range outputs, std::byte* scratch) {
  BlockWalk walk(job, scratch);
  walk.for_each_block(outputs, -kInfinity, [&](Range /*block*/) {
    fold_pairs(job, walk, [](F32 highest, F32 values, auto...) TILERY_INLINE_LAMBDA {
      return is_number(values) ? max(values, highest) : values;  // NaN is kept.
    });
    walk.write_block();
  });
}

inline void avg_pool(const ConvJob& job, const PoolShares& shares, Range outputs,
                     std::byte* scratch) {
  BlockWalk walk(job, scratch);
  walk.for_each_block(outputs, 0, [&](Range block) {
    fold_pairs(job, walk,
               [](F32 sums, F32 values, auto...) TILERY_INLINE_LAMBDA { return sums + values; });
    for (int64_t output = block.begin; output < block.end; ++output) {
      float* sums = walk.sums_of(output);
      for (int64_t c = 0; c < job.out_channels; c += kLanes)
        store(sums + c, load<F32>(sums + c) / shares.counts[output]);
    }
    walk.write_block();
  });
}

inline void find_winners(const ConvJob& job, const PoolShares& shares, Range outputs,
                         std::byte* scratch) {
  const int64_t stride = padded(job.out_channels);
  BlockWalk walk(job, scratch);
  walk.for_each_block(outputs, -kInfinity, [&](Range block) {
    std::memset(shares.winners + block.begin * stride, -1, 4 * block.size() * stride);
    fold_pairs(job, walk,
               [&](F32 highest, F32 values, int64_t input, int64_t output, int64_t c)
                   TILERY_INLINE_LAMBDA {
                     int32_t* at = shares.winners + output * stride + c;
                     const I32 winners = load<I32>(at);
                     const I32 wins = (values > highest) | ~is_number(values) | (winners < 0);
                     store(at, wins ? splat<I32>(static_cast<int32_t>(input)) : winners);
                     return wins ? values : highest;
                   });
  });
}

inline void spread(const ConvJob& job, const PoolShares& shares, Range inputs, std::byte* scratch) {
  const int64_t stride = padded(job.out_channels);
  BlockWalk walk(job, scratch);
  walk.for_each_block(inputs, 0, [&](Range /*block*/) {
    fold_pairs(job, walk,
               [&](F32 sums, F32 grads, int64_t output, int64_t input, int64_t c)
                   TILERY_INLINE_LAMBDA {
                     if (shares.winners == nullptr) return sums + grads / shares.counts[output];
                     const I32 winners = load<I32>(shares.winners + output * stride + c);
                     return winners == static_cast<int32_t>(input) ? sums + grads : sums;
                   });
    walk.write_block();
  });
}

}  // namespace tilery::TILERY_ISA
