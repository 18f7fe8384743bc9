#include "bindings/c/context.hpp"
#include "ops/sparse_conv3d/weight_grad/plan.hpp"

using namespace tilery;
using namespace tilery::c;

struct TilerySparseMap {
  SparseMap value;
};

namespace {

Size3 ones_if_unset(const int64_t (&steps)[3]) {
  const Size3 given = std::to_array(steps);
  return given == Size3{} ? Size3{1, 1, 1} : given;
}

SparseConv3dProblem read_problem(const Call& call, const TilerySparseConv3dProblem* problem) {
  const TilerySparseConv3dProblem given = call.read("problem", problem);
  const DType dtype = call.dtype_of("problem", given.dtype);
  return {call.at("map", given.map).value, given.in_channels, given.out_channels, dtype};
}

SparseConv3dArgs read_args(const Call& call, const TilerySparseConv3dArgs* args) {
  const TilerySparseConv3dArgs given = call.read("args", args);
  return {.features = call.tensor("features", given.features),
          .weight = call.tensor("weight", given.weight),
          .map = call.at("map", given.map).value,
          .out = call.tensor("out", given.out),
          .bias = call.optional("bias", given.bias),
          .relu = given.relu != 0};
}

SparseConv3dWeightGradArgs read_args(const Call& call,
                                     const TilerySparseConv3dWeightGradArgs* args) {
  const TilerySparseConv3dWeightGradArgs given = call.read("args", args);
  return {.features = call.tensor("features", given.features),
          .grad_out = call.tensor("grad_out", given.grad_out),
          .map = call.at("map", given.map).value,
          .grad_weight = call.tensor("grad_weight", given.grad_weight),
          .grad_bias = call.optional("grad_bias", given.grad_bias)};
}

SparseConv3dPairsArgs read_args(const Call& call, const TilerySparseConv3dPairsArgs* args) {
  const TilerySparseConv3dPairsArgs given = call.read("args", args);
  return {.indices = call.tensor("indices", given.indices),
          .kernel_size = std::to_array(given.kernel_size),
          .batch_size = given.batch_size,
          .out_spatial_shape = std::to_array(given.out_spatial_shape),
          .stride = ones_if_unset(given.stride),
          .padding = std::to_array(given.padding),
          .indices_out = call.tensor("indices_out", given.indices_out),
          .indices_pair = call.tensor("indices_pair", given.indices_pair)};
}

}  // namespace

TileryStatus tilery_sparse_map(const TileryTensor* indices, const TilerySparseGeometry* geometry,
                               const TileryContext* context, TilerySparseMap** map) {
  return create("sparse_map", map, [&](const Call& call) {
    const TilerySparseGeometry given = call.read("geometry", geometry);
    const SparseGeometry own{.spatial_shape = std::to_array(given.spatial_shape),
                             .kernel_size = std::to_array(given.kernel_size),
                             .stride = ones_if_unset(given.stride),
                             .padding = std::to_array(given.padding),
                             .dilation = ones_if_unset(given.dilation),
                             .submanifold = given.submanifold != 0,
                             .transposed = given.transposed != 0,
                             .output_padding = std::to_array(given.output_padding),
                             .allow_duplicates = given.allow_duplicates != 0};
    return sparse_map(call.tensor("indices", indices), own, LentContext(call, context).get());
  });
}

TileryStatus tilery_invert_sparse_map(const TilerySparseMap* map, const TileryContext* context,
                                      TilerySparseMap** inverse) {
  return create("sparse_map", inverse, [&](const Call& call) {
    return call.at("map", map).value.inverse(LentContext(call, context).get());
  });
}

TileryStatus tilery_describe_sparse_map(const TilerySparseMap* map, TilerySparseMapInfo* info) {
  return guarded("describe_sparse_map", [&](const Call& call) {
    const SparseMap& own = call.at("map", map).value;
    const TensorView indices = own.out_indices();
    const Size3 shape = own.out_shape();
    call.write(info, {.struct_size = 0,
                      .num_outputs = indices.shape[0],
                      .out_indices = static_cast<const int32_t*>(indices.data),
                      .out_shape = {shape[0], shape[1], shape[2]},
                      .num_pairs = own.num_pairs(),
                      .device = code_of_device(own.device())});
  });
}

void tilery_free_sparse_map(TilerySparseMap* map) { delete map; }

TileryStatus tilery_plan_sparse_conv3d(const TilerySparseConv3dProblem* problem,
                                       const TileryTarget* target, TileryPlan** plan) {
  return create("sparse_conv3d", plan, [&](const Call& call) {
    return plan_sparse_conv3d(read_problem(call, problem), target_or_host(target));
  });
}

TileryStatus tilery_plan_sparse_conv3d_for(const TilerySparseConv3dArgs* args,
                                           const TileryTarget* target, TileryPlan** plan) {
  return create("sparse_conv3d", plan, [&](const Call& call) {
    return ops::sparse_conv3d::resolve(read_args(call, args)).plan(target_or_host(target));
  });
}

TileryStatus tilery_sparse_conv3d(const TileryPlan* plan, const TilerySparseConv3dArgs* args,
                                  const TileryContext* context) {
  return guarded("sparse_conv3d", [&](const Call& call) {
    run_operator({call, context}, plan, ops::sparse_conv3d::resolve(read_args(call, args)));
  });
}

TileryStatus tilery_plan_sparse_conv3d_weight_grad(const TilerySparseConv3dProblem* problem,
                                                   const TileryTarget* target, TileryPlan** plan) {
  return create("sparse_conv3d_weight_grad", plan, [&](const Call& call) {
    return plan_sparse_conv3d_weight_grad(read_problem(call, problem), target_or_host(target));
  });
}

TileryStatus tilery_plan_sparse_conv3d_weight_grad_for(const TilerySparseConv3dWeightGradArgs* args,
                                                       const TileryTarget* target,
                                                       TileryPlan** plan) {
  return create("sparse_conv3d_weight_grad", plan, [&](const Call& call) {
    return ops::sparse_conv3d::resolve(read_args(call, args)).plan(target_or_host(target));
  });
}

TileryStatus tilery_sparse_conv3d_weight_grad(const TileryPlan* plan,
                                              const TilerySparseConv3dWeightGradArgs* args,
                                              const TileryContext* context) {
  return guarded("sparse_conv3d_weight_grad", [&](const Call& call) {
    run_operator({call, context}, plan, ops::sparse_conv3d::resolve(read_args(call, args)));
  });
}

TileryStatus tilery_sparse_max_pool(const TileryTensor* features, const TilerySparseMap* map,
                                    const TileryTensor* out, const TileryContext* context) {
  return guarded("sparse_max_pool", [&](const Call& call) {
    sparse_max_pool(call.tensor("features", features), call.at("map", map).value,
                    call.tensor("out", out), LentContext(call, context).get());
  });
}

TileryStatus tilery_sparse_avg_pool(const TileryTensor* features, const TilerySparseMap* map,
                                    const TileryTensor* out, const TileryContext* context) {
  return guarded("sparse_avg_pool", [&](const Call& call) {
    sparse_avg_pool(call.tensor("features", features), call.at("map", map).value,
                    call.tensor("out", out), LentContext(call, context).get());
  });
}

TileryStatus tilery_sparse_max_pool_grad(const TilerySparsePoolGradArgs* args,
                                         const TileryContext* context) {
  return guarded("sparse_max_pool_grad", [&](const Call& call) {
    const TilerySparsePoolGradArgs given = call.read("args", args);
    sparse_max_pool_grad(call.tensor("features", given.features),
                         call.tensor("grad_out", given.grad_out), call.at("map", given.map).value,
                         call.tensor("grad_features", given.grad_features),
                         LentContext(call, context).get());
  });
}

TileryStatus tilery_sparse_avg_pool_grad(const TilerySparsePoolGradArgs* args,
                                         const TileryContext* context) {
  return guarded("sparse_avg_pool_grad", [&](const Call& call) {
    const TilerySparsePoolGradArgs given = call.read("args", args);
    sparse_avg_pool_grad(call.tensor("grad_out", given.grad_out), call.at("map", given.map).value,
                         call.tensor("grad_features", given.grad_features),
                         LentContext(call, context).get());
  });
}

TileryStatus tilery_plan_sparse_conv3d_pairs(const TilerySparseConv3dPairsProblem* problem,
                                             const TileryTarget* target, TileryPlan** plan) {
  return create("sparse_conv3d_pairs", plan, [&](const Call& call) {
    const TilerySparseConv3dPairsProblem given = call.read("problem", problem);
    return plan_sparse_conv3d_pairs({given.num_voxels, std::to_array(given.kernel_size)},
                                    target_or_host(target));
  });
}

TileryStatus tilery_plan_sparse_conv3d_pairs_for(const TilerySparseConv3dPairsArgs* args,
                                                 const TileryTarget* target, TileryPlan** plan) {
  return create("sparse_conv3d_pairs", plan, [&](const Call& call) {
    return ops::sparse_conv3d::resolve(read_args(call, args)).plan(target_or_host(target));
  });
}

TileryStatus tilery_sparse_conv3d_pairs(const TileryPlan* plan,
                                        const TilerySparseConv3dPairsArgs* args,
                                        const TileryContext* context) {
  return guarded("sparse_conv3d_pairs", [&](const Call& call) {
    run_operator({call, context}, plan, ops::sparse_conv3d::resolve(read_args(call, args)));
  });
}
