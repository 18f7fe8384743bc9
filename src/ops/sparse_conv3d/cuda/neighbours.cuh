#pragma once

#include "gpu/numbers.cuh"
#include "ops/sparse_conv3d/cuda/entries.hpp"
#include "ops/sparse_conv3d/map.hpp"

namespace tilery::ops::sparse_conv3d::cuda {

// A map, as a kernel reads it.
struct Neighbours {
  explicit Neighbours(const MapData& map)
      : table(map.gpu->neighbours.data()),
        out_rows(map.gpu->out.rows.data()),
        outputs(map.out->count),
        taps(volume_of(map.kernel)),
        layers(map.gpu->layers) {}

  // The input's row, or -1.
  TILERY_DEVICE int32_t at(int64_t layer, int64_t tap, int64_t position) const {
    return table[(layer * taps + tap) * outputs + position];
  }

  // Calls visit(row) for an output's inputs, in the CPU's order.
  template <class Visit>
  TILERY_DEVICE void for_each_input(int64_t position, const Visit& visit) const {
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t layer = 0; layer < layers; ++layer) {
        if (const int32_t row = at(layer, tap, position); row >= 0) visit(row);
      }
    }
  }

  const int32_t* table;
  const int32_t* out_rows;
  int64_t outputs;
  int64_t taps;
  int64_t layers;
};

}  // namespace tilery::ops::sparse_conv3d::cuda
