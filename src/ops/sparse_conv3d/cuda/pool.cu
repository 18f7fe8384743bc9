// Pools and their gradients. A thread gathers one element of the result, so there are no atomics.
#include "ops/sparse_conv3d/cuda/neighbours.cuh"

namespace tilery::ops::sparse_conv3d::cuda {
namespace {

using namespace gpu;

struct Result {
  explicit Result(const MutableTensorView& rows)
      : data(rows.data), stride(rows.strides[0]), channels(rows.shape[1]), dtype(rows.dtype) {}

  TILERY_DEVICE void write(int64_t row, int64_t channel, float value) const {
    store_float(dtype, data, row * stride + channel, value);
  }

  void* data;
  int64_t stride;
  int64_t channels;
  DType dtype;
};

struct Highest {
  float value = -std::numeric_limits<float>::infinity();
  int32_t row = -1;
};

TILERY_DEVICE Highest highest_input(const Neighbours& map, const Matrix& features, int64_t position,
                                    int64_t channel) {
  Highest highest;
  map.for_each_input(position, [&](int32_t row) {
    const float value = features.number(row, channel);
    if (value > highest.value || std::isnan(value) || highest.row < 0) highest = {value, row};
  });
  return highest;
}

struct PoolElement {
  Pooling pooling;
  Matrix features;
  Neighbours map;
  Result out;

  TILERY_DEVICE float mean(int64_t position, int64_t channel) const {
    float sum = 0;
    int64_t count = 0;
    map.for_each_input(position, [&](int32_t row) {
      sum += features.number(row, channel);
      ++count;
    });
    return sum / static_cast<float>(greater(count, 1));
  }

  TILERY_DEVICE void operator()(int64_t i) const {
    const int64_t position = i / out.channels;
    const int64_t channel = i % out.channels;
    out.write(map.out_rows[position], channel,
              pooling == Pooling::max ? highest_input(map, features, position, channel).value
                                      : mean(position, channel));
  }
};

// For each output row: the input row that won each channel or, with one column, how many it has.
struct NoteShare {
  Pooling pooling;
  Matrix features;
  Neighbours map;
  int64_t columns;
  int32_t* shares;

  TILERY_DEVICE void operator()(int64_t i) const {
    const int64_t position = i / columns;
    int32_t share = 0;
    if (pooling == Pooling::max) {
      share = highest_input(map, features, position, i % columns).row;
    } else {
      map.for_each_input(position, [&](int32_t /*row*/) { ++share; });
    }
    shares[map.out_rows[position] * columns + i % columns] = share;
  }
};

struct SpreadElement {
  Pooling pooling;
  Matrix grad_out;
  Neighbours inverse;
  const int32_t* shares;
  Result grad_features;

  TILERY_DEVICE void operator()(int64_t i) const {
    const int64_t channels = grad_features.channels;
    const int64_t channel = i % channels;
    const int32_t input = inverse.out_rows[i / channels];
    float sum = 0;
    inverse.for_each_input(i / channels, [&](int32_t output) {
      if (pooling == Pooling::mean) {
        sum += grad_out.number(output, channel) / static_cast<float>(shares[output]);
      } else if (shares[output * channels + channel] == input) {
        sum += grad_out.number(output, channel);
      }
    });
    grad_features.write(input, channel, sum);
  }
};

}  // namespace

void pool(const OpenQueue& queue, Pooling pooling, const TensorView& features, const MapData& map,
          const MutableTensorView& out) {
  queue.use_kept_memory();
  for_each(queue, element_count(out.shape),
           PoolElement{pooling, {features}, Neighbours(map), Result(out)});
}

void pool_grad(const OpenQueue& queue, const PoolGradArgs& args, const MapData& inverse) {
  queue.use_kept_memory();
  const Neighbours map(args.map.data());
  const int64_t columns = args.pooling() == Pooling::max ? args.grad_out.shape[1] : 1;
  const Array<int32_t> shares(queue, map.outputs * columns);
  for_each(queue, map.outputs * columns,
           NoteShare{args.pooling(), args.features, map, columns, shares.data()});
  for_each(queue, element_count(args.grad_features.shape),
           SpreadElement{args.pooling(),
                         {args.grad_out},
                         Neighbours(inverse),
                         shares.data(),
                         Result(args.grad_features)});
}

}  // namespace tilery::ops::sparse_conv3d::cuda
