#pragma once

#include "ops/sparse_conv3d/problem.hpp"

namespace tilery::ops::sparse_conv3d {

enum class Pooling : uint8_t { max, mean };

constexpr Checks checks_of(Pooling pooling) {
  return Checks(pooling == Pooling::max ? "sparse_max_pool" : "sparse_avg_pool",
                Devices::cpu_or_gpu);
}

constexpr Checks grad_checks_of(Pooling pooling) {
  return Checks(pooling == Pooling::max ? "sparse_max_pool_grad" : "sparse_avg_pool_grad",
                Devices::cpu_or_gpu);
}

void pool(Pooling pooling, const TensorView& features, const SparseMap& map,
          const MutableTensorView& out, const Context& context);

struct PoolGradArgs {
  std::optional<TensorView> features;  // Only a max pool has them.
  TensorView grad_out;
  const SparseMap& map;
  MutableTensorView grad_features;

  Pooling pooling() const { return features ? Pooling::max : Pooling::mean; }
};

void pool_grad(const PoolGradArgs& args, const Context& context);

}  // namespace tilery::ops::sparse_conv3d
