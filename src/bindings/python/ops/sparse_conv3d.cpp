#include "base/elements.hpp"
#include "bindings/python/operators.hpp"
#include "bindings/python/ops/sparse_map.hpp"
#include "bindings/python/ops/voxelize.hpp"
#include "ops/sparse_conv3d/grid.hpp"
#include "ops/sparse_conv3d/map.hpp"
#include "ops/sparse_conv3d/reference.hpp"
#include "ops/sparse_conv3d/weight_grad/plan.hpp"

namespace tilery::python {
namespace {

using namespace ops::sparse_conv3d;

struct ConvArguments : Pinned {
  explicit ConvArguments(Call& call)
      : args{.features = call.tensor("features"),
             .weight = call.tensor("weight"),
             .map = read_map(call),
             .out = {},
             .bias = call.optional_tensor("bias"),
             .relu = call.flag("relu")} {
    args.out = call.output(call.get("features"), args.features.dtype,
                           {args.map.data().out->count, checked.problem.out_channels});
  }

  SparseConv3dArgs args;
  CheckedConv checked = resolve(args);
};

struct WeightGradArguments : Pinned {
  explicit WeightGradArguments(Call& call)
      : args{call.tensor("features"), call.tensor("grad_out"), read_map(call), {}} {
    const SparseConv3dProblem& problem = checked.problem;
    const nb::handle like = call.get("features");
    const size_t results = call.flag("return_bias") ? 2 : 1;
    args.grad_weight =
        call.output(like, problem.dtype, weight_shape(problem, !args.map.data().flat), results);
    if (results == 2) args.grad_bias = call.output(like, problem.dtype, {problem.out_channels}, 2);
  }

  SparseConv3dWeightGradArgs args;
  CheckedWeightGrad checked = resolve(args);
};

nb::object run_pool(Pooling pooling, nb::handle arguments) {
  Call call(checks_of(pooling), arguments);
  const TensorView features = call.tensor("features");
  const SparseMap& map = read_map(call);
  check_features(call.checks(), features, map);
  const MutableTensorView out =
      call.output(call.get("features"), features.dtype, {map.data().out->count, features.shape[1]});
  without_gil(
      [&, stream = call.stream()] { pool(pooling, features, map, out, {.stream = stream}); });
  return call.results();
}

// That of a max pool if there are features, and otherwise that of an average pool.
nb::object run_pool_grad(nb::handle arguments) {
  const bool is_max = Fields(kChecks, arguments).has("features");
  Call call(grad_checks_of(is_max ? Pooling::max : Pooling::mean), arguments);
  PoolGradArgs args{call.optional_tensor("features"), call.tensor("grad_out"), read_map(call), {}};
  check_grad_out(call.checks(), args.grad_out, args.map);
  args.grad_features = call.output(call.get("grad_out"), args.grad_out.dtype,
                                   with_rows(args.grad_out.shape, args.map.data().in->count));
  without_gil([&, stream = call.stream()] { pool_grad(args, {.stream = stream}); });
  return call.results();
}

nb::object run_dense(nb::handle arguments) {
  Call call(kDenseChecks, arguments);
  DenseArgs args{call.view("features", call.get("features"), false),
                 call.tensor("indices"),
                 {},
                 call.flag("channels_first")};
  kDenseChecks.rank("features", args.rows, 2, "[voxels, channels]");
  std::vector<int64_t> shape = call.integers("extent");
  check_grid_indices(kDenseChecks, args.indices, std::ssize(shape) - 1);
  for (const int64_t size : shape) kDenseChecks.in_range("a size of the grid", size, 0, kInt32Max);
  shape.insert(args.channels_first ? shape.begin() + 1 : shape.end(), args.rows.shape[1]);
  args.grid = call.output(call.get("features"), args.rows.dtype, Dims(shape));
  without_gil([&, stream = call.stream()] { write_dense(args, {.stream = stream}); });
  return call.results();
}

nb::object run_dense_grad(nb::handle arguments) {
  Call call(kDenseChecks, arguments);
  DenseArgs args{{},
                 call.tensor("indices"),
                 call.view("grad_out", call.get("grad_out"), false),
                 call.flag("channels_first")};
  const Dims& shape = args.grid.shape;
  check_grid_indices(kDenseChecks, args.indices, shape.size() - 2);
  args.rows = call.output(call.get("grad_out"), args.grid.dtype,
                          {args.indices.shape[0], args.channels_first ? shape[1] : shape.back()});
  without_gil([&, stream = call.stream()] { read_dense(args, {.stream = stream}); });
  return call.results();
}

SparseConv3dProblem read_conv_problem(const Fields& problem) {
  return {read_map(problem), problem.integer("in_channels"), problem.integer("out_channels"),
          problem.dtype("dtype")};
}

template <class State>
nb::dict describe_sizes(const Plan& plan) {
  const ConvSizes& sizes = state_of<State>(plan, kChecks).sizes;
  nb::dict dict;
  dict["num_inputs"] = sizes.inputs;
  dict["num_outputs"] = sizes.outputs;
  dict["num_pairs"] = sizes.pairs;
  dict["kernel_size"] = to_python(sizes.kernel);
  dict["in_channels"] = sizes.in_channels;
  dict["out_channels"] = sizes.out_channels;
  dict["dtype"] = to_python(sizes.dtype);
  return dict;
}

ConvSizes read_sizes(const Fields& problem) {
  const ConvSizes sizes{problem.integer("num_inputs"),  problem.integer("num_outputs"),
                        problem.integer("num_pairs"),   problem.size3("kernel_size"),
                        problem.integer("in_channels"), problem.integer("out_channels"),
                        problem.dtype("dtype")};
  validate(problem.checks(), sizes);
  return sizes;
}

struct PairsArguments : Pinned {
  explicit PairsArguments(Call& call)
      : args{.indices = call.index_tensor("indices", DType::int32),
             .kernel_size = call.size3("kernel_size"),
             .stride = call.size3("stride"),
             .padding = call.size3("padding"),
             .indices_out = {},
             .indices_pair = {}} {
    const int64_t slots = checked.problem.num_voxels * volume_of(args.kernel_size);
    const std::vector<int64_t> shape = call.integers("out_spatial_shape");
    if (shape.size() < 3 || shape.size() > 5) {
      call.refuse("out_spatial_shape", call.get("out_spatial_shape"), "(B, D, H, W) or (D, H, W)");
    }
    std::copy_n(shape.begin() + (shape.size() == 3 ? 0 : 1), 3, args.out_spatial_shape.begin());
    constexpr int64_t kAny = kInt32Max + 1;
    args.batch_size =
        shape.size() > 3
            ? shape[0]
            : check_voxels(kPairsChecks, args.indices, {kAny, kAny, kAny, kAny}).highest[0] + 1;
    args.indices_out = call.output(call.get("indices"), DType::int32, {slots}, 2);
    args.indices_pair = call.output(call.get("indices"), DType::int32, {slots, 4}, 2);
  }

  SparseConv3dPairsArgs args;
  CheckedPairs checked = resolve(args);
};

SparseConv3dPairsProblem read_pairs_problem(const Fields& fields) {
  const SparseConv3dPairsProblem problem{fields.integer("num_voxels"), fields.size3("kernel_size")};
  validate(problem);
  return problem;
}

nb::dict describe_pairs(const Plan& plan) {
  const SparseConv3dPairsProblem& problem = state_of<PairsPlan>(plan, kPairsChecks).problem;
  nb::dict dict;
  dict["num_voxels"] = problem.num_voxels;
  dict["kernel_size"] = to_python(problem.kernel_size);
  return dict;
}

}  // namespace

void bind_sparse_conv3d(nb::module_& module) {
  bind_sparse_map(module);
  module.def("sparse_max_pool", [](nb::handle given) { return run_pool(Pooling::max, given); });
  module.def("sparse_avg_pool", [](nb::handle given) { return run_pool(Pooling::mean, given); });
  module.def("sparse_pool_grad", run_pool_grad);
  module.def("dense", run_dense);
  module.def("dense_grad", run_dense_grad);
  module.def("voxelize", voxelize_points);

  add_operator({
      .name = kChecks.op(),
      .run = [](Call& call) { return plan_and_run(call, ConvArguments(call).checked); },
      .reference =
          [](Call& call, int64_t step) {
            reference(
                ConvArguments(call).args,
                reference_map(call.tensor("indices"), read_geometry(call, call.tensor("indices"))),
                step);
            return call.results();
          },
      .plan =
          [](const Fields& problem, const Target& target) {
            return plan_sparse_conv3d(read_conv_problem(problem), target);
          },
      .describe = describe_sizes<ConvPlan>,
      .space = [](const Fields& problem) { return conv_space(problem.integer("num_outputs")); },
      .replay = [](const Fields& problem,
                   const Tiling& tiling) { return replay(read_map(problem), tiling); },
      .restore =
          [](const Fields& problem, const Tiling& tiling) {
            return restore_conv_plan(read_sizes(problem), tiling);
          },
  });
  add_operator({
      .name = kWeightGradChecks.op(),
      .run = [](Call& call) { return plan_and_run(call, WeightGradArguments(call).checked); },
      .reference = nullptr,
      .plan =
          [](const Fields& problem, const Target& target) {
            return plan_sparse_conv3d_weight_grad(read_conv_problem(problem), target);
          },
      .describe = describe_sizes<WeightGradPlan>,
      .space = [](const Fields& problem) { return weight_grad_space(read_sizes(problem)); },
      .replay =
          [](const Fields& problem, const Tiling& tiling) {
            return replay_weight_grad(read_map(problem), problem.integer("out_channels"), tiling);
          },
      .restore =
          [](const Fields& problem, const Tiling& tiling) {
            return restore_weight_grad_plan(read_sizes(problem), tiling);
          },
  });
  add_operator({
      .name = kPairsChecks.op(),
      .devices = Devices::cpu,
      .run = [](Call& call) { return plan_and_run(call, PairsArguments(call).checked); },
      .reference =
          [](Call& call, int64_t /*step*/) {
            reference(PairsArguments(call).args);
            return call.results();
          },
      .plan =
          [](const Fields& problem, const Target& target) {
            return plan_sparse_conv3d_pairs(read_pairs_problem(problem), target);
          },
      .describe = describe_pairs,
      .space = [](const Fields& problem) { return space_of(read_pairs_problem(problem)); },
      .replay = [](const Fields& problem,
                   const Tiling& tiling) { return replay(read_pairs_problem(problem), tiling); },
  });
}

}  // namespace tilery::python
