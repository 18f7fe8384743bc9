#include <nanobind/stl/string.h>

#include <cstring>

#include "base/elements.hpp"
#include "bindings/python/operators.hpp"
#include "bindings/python/ops/voxelize.hpp"
#include "ops/sparse_conv3d/map.hpp"
#include "ops/sparse_conv3d/plan.hpp"
#include "ops/sparse_conv3d/reference.hpp"

namespace tilery::python {
namespace {

using namespace ops::sparse_conv3d;
using Map = WithKind<SparseMap>;

// For 2-D indices a size is one integer or two, and gains `depth` in front.
SparseGeometry read_geometry(const Fields& fields, const TensorView& indices) {
  const bool flat =
      indices.rank() == 2 && indices.shape[1] == 3 && fields.integers("spatial_shape").size() == 2;
  const auto size = [&](const char* name, int64_t depth) -> Size3 {
    if (!flat) return fields.size3(name);
    const std::vector<int64_t> sides = fields.integers(name);
    if (sides.empty() || sides.size() > 2)
      fields.refuse(name, fields.get(name), "one integer or two");
    return {depth, sides.front(), sides.back()};
  };
  return {size("spatial_shape", 1),
          size("kernel_size", 1),
          size("stride", 1),
          size("padding", 0),
          size("dilation", 1),
          fields.flag("submanifold"),
          fields.flag("transposed"),
          fields.has("output_padding") ? size("output_padding", 0) : Size3{}};
}

const SparseMap& read_map(const Fields& fields) {
  return fields.object<Map>("sparse_map", "a SparseMap, from sparse_map").value;
}

Map build_map(nb::handle arguments) {
  Call call(kMapChecks, arguments);
  const TensorView indices = call.index_tensor("indices", DType::int32);
  const SparseGeometry geometry = read_geometry(call, indices);
  return {without_gil([&, stream = call.stream()] {
            return sparse_map(indices, geometry, {.stream = stream});
          }),
          call.get("indices")};
}

nb::object copy_out_indices(const Map& map) {
  const nb::dict no_arguments;
  Call call(kMapChecks, no_arguments);
  const TensorView from = map.value.out_indices();
  const bool flat = map.value.data().flat;
  if (from.device != kOnHost) {
    call.use_device("the map", from.device);
    const gpu::OpenQueue queue(kMapChecks, from.device, call.stream());
    queue.use_kept_memory();
    gpu::copy(queue, call.output(map.like, from.dtype, from.shape).data, from.data,
              16 * from.shape[0]);
    return flat ? array_helper("without_depth")(call.results()) : call.results();
  }
  const auto* voxels = static_cast<const int32_t*>(from.data);
  auto* to =
      static_cast<int32_t*>(call.output(map.like, from.dtype, {from.shape[0], flat ? 3 : 4}).data);
  if (!flat) std::copy_n(voxels, element_count(from.shape), to);
  for (int64_t row = 0; flat && row < from.shape[0]; ++row) {
    for (const int axis : {0, 2, 3}) *to++ = voxels[4 * row + axis];
  }
  return call.results();
}

Map inverse_of(const Map& map) {
  const nb::dict no_arguments;
  Call call(kMapChecks, no_arguments);
  call.use_device("the map", map.value.device());
  return {
      without_gil([&, stream = call.stream()] { return map.value.inverse({.stream = stream}); }),
      map.like};
}

// A pickle holds the arguments that make the map again.
nb::dict state_of_map(const Map& map) {
  const MapData& data = map.value.data();
  const SparseGeometry& geometry = data.geometry;
  const auto sizes = [&](const Size3& size) {
    return to_python(std::span(size).subspan(data.flat ? 1 : 0));
  };
  nb::dict state;
  state["indices"] = copy_out_indices(data.inverted ? map : inverse_of(map));
  state["spatial_shape"] = sizes(geometry.spatial_shape);
  state["kernel_size"] = sizes(geometry.kernel_size);
  state["stride"] = sizes(geometry.stride);
  state["padding"] = sizes(geometry.padding);
  state["dilation"] = sizes(geometry.dilation);
  state["output_padding"] = sizes(geometry.output_padding);
  state["submanifold"] = geometry.submanifold;
  state["transposed"] = geometry.transposed;
  state["inverted"] = data.inverted;
  return state;
}

void restore_map(Map& self, nb::handle state) {
  const Map made = build_map(state);
  new (&self) Map(Fields(kMapChecks, state).flag("inverted") ? inverse_of(made) : made);
}

// The output voxels and the number of pairs.
nb::tuple build_reference_map(nb::handle arguments) {
  Call call(Checks(kMapChecks.op()), arguments);
  const ReferenceMap map =
      reference_map(call.tensor("indices"), read_geometry(call, call.tensor("indices")));
  const MutableTensorView out =
      call.output(call.get("indices"), DType::int32, {std::ssize(map.outputs), 4});
  int64_t pairs = 0;
  for (size_t row = 0; row < map.outputs.size(); ++row) {
    std::copy(map.outputs[row].begin(), map.outputs[row].end(),
              static_cast<int32_t*>(out.data) + 4 * row);
    pairs += std::ssize(map.pairs[row]);
  }
  return nb::make_tuple(call.results(), pairs);
}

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

nb::object max_pool(nb::handle arguments) {
  Call call(kPoolChecks, arguments);
  const TensorView features = call.tensor("features");
  const SparseMap& map = read_map(call);
  check_features(kPoolChecks, features, map);
  const MutableTensorView out =
      call.output(call.get("features"), features.dtype, {map.data().out->count, features.shape[1]});
  without_gil(
      [&, stream = call.stream()] { sparse_max_pool(features, map, out, {.stream = stream}); });
  return call.results();
}

nb::dict describe_conv(const Plan& plan) {
  const ConvSizes& sizes = state_of<ConvPlan>(plan, kChecks).sizes;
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

Plan restore_conv(const Fields& problem, const Tiling& tiling) {
  return restore_conv_plan(
      {problem.integer("num_inputs"), problem.integer("num_outputs"), problem.integer("num_pairs"),
       problem.size3("kernel_size"), problem.integer("in_channels"),
       problem.integer("out_channels"), problem.dtype("dtype")},
      tiling);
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
  nb::class_<Map>(module, "SparseMap",
                  "Which voxel feeds which through which tap, from sparse_map.")
      .def_prop_ro("out_indices", copy_out_indices, "A new int32 [outputs, 4] of (batch, d, h, w).")
      .def_prop_ro(
          "out_shape",
          [](const Map& map) {
            const Size3 shape = map.value.out_shape();
            return nb::tuple(to_python(std::span(shape).subspan(map.value.data().flat ? 1 : 0)));
          })
      .def("inverse", inverse_of,
           "The map from these outputs back to the inputs, in their order, through the same taps.")
      .def_prop_ro("num_pairs", [](const Map& map) { return map.value.num_pairs(); })
      .def("__getstate__", state_of_map)
      .def("__setstate__", restore_map)
      .def("__repr__", [](const Map& map) {
        return concat("<tilery.SparseMap: ", map.value.data().in->count, " inputs, ",
                      map.value.data().out->count, " outputs, ", map.value.num_pairs(), " pairs>");
      });
  module.attr("SparseMap").attr("__module__") = "tilery";  // What pickles name.
  module.def("sparse_map", build_map);
  module.def("sparse_max_pool", max_pool);
  module.def("voxelize", voxelize_points);
  module.def("reference_map", build_reference_map);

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
            return plan_sparse_conv3d({read_map(problem), problem.integer("in_channels"),
                                       problem.integer("out_channels"), problem.dtype("dtype")},
                                      target);
          },
      .describe = describe_conv,
      .space = [](const Fields& problem) { return conv_space(problem.integer("num_outputs")); },
      .replay = [](const Fields& problem,
                   const Tiling& tiling) { return replay(read_map(problem), tiling); },
      .restore = restore_conv,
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
