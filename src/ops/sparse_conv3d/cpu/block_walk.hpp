// Takes a tile's outputs a block at a time, with a row of float32 sums for each.
#pragma once

#include "base/allow_interrupt.hpp"
#include "ops/sparse_conv3d/cpu/kernels.hpp"
#include "simd/floats.hpp"

namespace tilery::TILERY_ISA {

using namespace ops::sparse_conv3d;

// A pair, as addresses.
struct Link {
  const std::byte* features;
  float* sums;
};
static_assert(sizeof(Link) == kLinkBytes);

class BlockWalk {
 public:
  BlockWalk(const ConvJob& job, std::byte* scratch)
      : job_(job),
        sums_(reinterpret_cast<float*>(scratch + job.layout.sums)),
        links_(reinterpret_cast<Link*>(scratch + job.layout.links)),
        cursors_(reinterpret_cast<int64_t*>(scratch + job.layout.cursors)) {}

  // Calls body(block) with the sums at the bias, or else at `start`. It must take all their pairs.
  template <class Body>
  void for_each_block(Range outputs, float start, const Body& body) {
    for (int64_t tap = 0; tap < job_.tap_count; ++tap) {
      cursors_[tap] = job_.taps[tap].first_from(outputs.begin);
    }
    for (int64_t first = outputs.begin; first < outputs.end; first += job_.layout.output_block) {
      block_ = outputs.intersect({first, first + job_.layout.output_block});
      allow_interrupt();
      begin_block(start);
      body(block_);
    }
  }

  float* sums_of(int64_t output) const { return sums_ + (output - block_.begin) * sum_stride_; }

  bool has_pairs(int64_t tap) const {
    return cursors_[tap] < job_.taps[tap].count &&
           job_.taps[tap].output(cursors_[tap]) < block_.end;
  }

  // Takes the block's pairs, tap by tap: visit(the input's features, its position, the output's).
  template <class T, class Visit>
  TILERY_INLINE void for_each_pair(const Visit& visit) const {
    for (int64_t tap = 0; tap < job_.tap_count; ++tap) {
      const TapPairs list = job_.taps[tap];
      const auto features_of = [&](int64_t pair) TILERY_INLINE_LAMBDA {
        return static_cast<const T*>(job_.features) +
               job_.input_rows[list.input(pair)] * job_.feature_stride;
      };
      int64_t pair = cursors_[tap];
      for (; pair < list.count && list.output(pair) < block_.end; ++pair) {
        prefetch(features_of(lesser(pair + kSpareLinks, list.count - 1)),
                 job_.out_channels * int64_t{sizeof(T)});
        visit(features_of(pair), list.input(pair), list.output(pair));
      }
      cursors_[tap] = pair;
    }
  }

  // Takes a tap's pairs as links(), and returns their number. Spare links follow those, which add
  // to a spare row. It stops before an output that it has linked already, because a register tile
  // would lose one of the two sums.
  [[gnu::noinline]] int64_t link_pairs(int64_t tap) const {
    TapPairs list = job_.taps[tap];
    const auto* features = static_cast<const std::byte*>(job_.features);
    const int32_t* rows = job_.input_rows;
    const int64_t row_bytes = job_.feature_stride * size_of(job_.dtype);
    const int64_t stride = sum_stride_;
    const Range block = block_;
    float* sums = sums_;
    Link* next = links_;
    int64_t pair = cursors_[tap];
    for (int64_t i = pair + 1; job_.repeats && i < list.count && list.output(i) < block.end; ++i) {
      if (list.output(i) == list.output(i - 1)) list.count = i;
    }
    for (; pair < list.count && list.output(pair) < block.end; ++pair) {
      *next++ = {features + rows[list.input(pair)] * row_bytes,
                 sums + (list.output(pair) - block.begin) * stride};
    }
    cursors_[tap] = pair;
    const Link spare{links_->features, sums + block.size() * stride};
    for (int64_t i = 0; i < kSpareLinks; ++i) next[i] = spare;
    return next - links_;
  }

  const Link* links() const { return links_; }

  [[gnu::noinline]] void write_block() const {
    const ConvJob job = job_;
    const int64_t stride = sum_stride_;
    const F32 floor = splat<F32>(job.relu ? 0.0F : -kInfinity);
    with_float_type(job.dtype, [&]<class T>(T) {
      const auto row_at = [&](int64_t position) {
        return static_cast<T*>(job.out) + job.output_rows[position] * job.out_stride;
      };
      const float* from = sums_;
      for (int64_t position = block_.begin, end = block_.end; position < end;
           ++position, from += stride) {
        prefetch(row_at(lesser(position + kSpareLinks, end - 1)),
                 job.out_channels * int64_t{sizeof(T)});
        T* to = row_at(position);
        for (int64_t c = 0; c < job.out_channels; c += kLanes) {
          store_floats(to + c, max(floor, load<F32>(from + c)), job.out_channels - c);
        }
      }
    });
  }

 private:
  [[gnu::noinline]] void begin_block(float start) const {
    const int64_t channels = job_.out_channels;
    const int64_t stride = sum_stride_;
    for (int64_t c = 0; c < channels; c += kLanes) {
      F32 first = splat<F32>(start);
      if (job_.bias != nullptr) {
        with_float_type(job_.dtype, [&]<class T>(T) {
          first = load_floats(static_cast<const T*>(job_.bias) + c, channels - c);
        });
      }
      float* to = sums_ + c;
      for (int64_t rows = block_.size(); rows >= 0; --rows, to += stride) store(to, first);
    }
  }

  const ConvJob& job_;
  float* sums_;
  Link* links_;
  int64_t* cursors_;  // For each tap, its first pair that is still to be taken.
  const int64_t sum_stride_ = padded(job_.out_channels);
  Range block_;
};

}  // namespace tilery::TILERY_ISA
