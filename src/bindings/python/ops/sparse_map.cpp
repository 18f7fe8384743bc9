#include "bindings/python/ops/sparse_map.hpp"

#include <nanobind/stl/string.h>

#include "base/elements.hpp"
#include "ops/sparse_conv3d/cuda/entries.hpp"
#include "ops/sparse_conv3d/grid.hpp"
#include "ops/sparse_conv3d/map.hpp"
#include "ops/sparse_conv3d/reference.hpp"

namespace tilery::python {
namespace {

using namespace ops::sparse_conv3d;

struct Map : WithKind<SparseMap> {
  using WithKind::WithKind;

  // Each layer's backward pass needs it, and many layers share a map.
  mutable std::optional<SparseMap> inverse;
};

// From a table on the CPU, for the device of "like".
Map build_map_of_table(nb::handle arguments) {
  Call call(kMapChecks, arguments);
  Call on_host(Checks(kMapChecks.op()), arguments);
  const int device = call.tensor("like").device;
  const TensorView table = on_host.tensor("indice_pairs");
  const int64_t inputs = call.integer("num_inputs");
  const int64_t outputs = call.integer("num_outputs");
  return {without_gil([&, stream = call.stream()] {
            return map_of_table(table, inputs, outputs, device, {.stream = stream});
          }),
          call.get("like")};
}

// On the CPU, wherever the map is.
nb::object copy_table(const Map& map) {
  const nb::dict no_arguments;
  Call call(kMapChecks, no_arguments);
  call.use_device("the map", map.value.device());
  const PairTable table =
      without_gil([&, stream = call.stream()] { return table_of(map.value, {.stream = stream}); });
  Call on_host(kMapChecks, no_arguments);
  on_host.output_copy(map.like, table.rows, table.shape());
  return on_host.results();
}

// The outputs' indices, the table of pairs, and then the outputs' shape.
nb::tuple find_pairs_on_grid(nb::handle arguments) {
  Call call(Checks(kMapChecks.op()), arguments);
  const TensorView indices = call.tensor("indices");
  const std::vector<int64_t> shape = call.integers("spatial_shape");
  GridGeometry geometry{call.integer("batch_size"), {}};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto size = [&](const char* name, int64_t other) {
      return Size3{other, other, call.integers(name, shape.size(), "one size for each axis")[axis]};
    };
    geometry.axes.push_back({size("spatial_shape", 1), size("kernel_size", 1), size("stride", 1),
                             size("padding", 0), size("dilation", 1), call.flag("submanifold"),
                             call.flag("transposed"), size("output_padding", 0)});
  }
  const GridPairs found = without_gil([&] { return find_grid_pairs(indices, geometry); });
  const int64_t columns = indices.shape[1];
  call.output_copy(call.get("indices"), found.out_indices,
                   {std::ssize(found.out_indices) / columns, columns});
  call.output_copy(call.get("indices"), found.table.rows, found.table.shape());
  return nb::make_tuple(call.results(), to_python(found.out_shape));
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
  kMapChecks.require(!map.value.data().tabled, "a map that was made from pairs has no voxels");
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
  if (!map.inverse) {
    map.inverse =
        without_gil([&, stream = call.stream()] { return map.value.inverse({.stream = stream}); });
  }
  return {*map.inverse, map.like};
}

// A pickle holds the arguments that make the map again.
nb::dict state_of_map(const Map& map) {
  const MapData& data = map.value.data();
  const SparseGeometry& geometry = data.geometry;
  const auto sizes = [&](const Size3& size) {
    return to_python(std::span(size).subspan(data.flat ? 1 : 0));
  };
  nb::dict state;
  if (data.tabled) {
    state["indice_pairs"] = copy_table(map);
    state["num_inputs"] = data.in->count;
    state["num_outputs"] = data.out->count;
    state["like"] = new_array(kMapChecks, map.like, DType::uint8, {0}, map.value.device());
    return state;
  }
  state["indices"] = copy_out_indices(data.inverted ? map : inverse_of(map));
  state["spatial_shape"] = sizes(geometry.spatial_shape);
  state["kernel_size"] = sizes(geometry.kernel_size);
  state["stride"] = sizes(geometry.stride);
  state["padding"] = sizes(geometry.padding);
  state["dilation"] = sizes(geometry.dilation);
  state["output_padding"] = sizes(geometry.output_padding);
  state["submanifold"] = geometry.submanifold;
  state["transposed"] = geometry.transposed;
  state["allow_duplicates"] = geometry.allow_duplicates;
  state["inverted"] = data.inverted;
  return state;
}

void restore_map(Map& self, nb::handle state) {
  const Fields fields(kMapChecks, state);
  const Map made = fields.has("indice_pairs") ? build_map_of_table(state) : build_map(state);
  new (&self) Map(fields.flag("inverted") ? inverse_of(made) : made);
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

}  // namespace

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
          fields.has("output_padding") ? size("output_padding", 0) : Size3{},
          fields.flag("allow_duplicates")};
}

const SparseMap& read_map(const Fields& fields) {
  return fields.object<Map>("sparse_map", "a SparseMap, from sparse_map").value;
}

void bind_sparse_map(nb::module_& module) {
  nb::class_<Map>(module, "SparseMap",
                  "Which input voxel feeds which output through which tap.\n"
                  "\n"
                  "A tap is one position in the kernel. `sparse_map` makes a map.\n"
                  "It never changes, and can be pickled.")
      .def_prop_ro("out_indices", copy_out_indices,
                   "The output voxels, as a new int32 `[outputs, 4]` each time.\n"
                   "\n"
                   "A row is `(batch, d, h, w)`. A 2-D map has no `d`.")
      .def_prop_ro(
          "out_shape",
          [](const Map& map) {
            const Size3 shape = map.value.out_shape();
            return nb::tuple(to_python(std::span(shape).subspan(map.value.data().flat ? 1 : 0)));
          },
          "The output grid's `(D, H, W)`, or `(H, W)` for a 2-D map.")
      .def("inverse", inverse_of,
           "Returns the map from these outputs back to the inputs.\n"
           "\n"
           "It has the same pairs and taps, and keeps the inputs' order.")
      .def_prop_ro(
          "num_pairs", [](const Map& map) { return map.value.num_pairs(); },
          "How many times an input feeds an output, the centre tap included.")
      .def("__getstate__", state_of_map)
      .def("__setstate__", restore_map)
      .def("__repr__", [](const Map& map) {
        return concat("<tilery.SparseMap: ", map.value.data().in->count, " inputs, ",
                      map.value.data().out->count, " outputs, ", map.value.num_pairs(), " pairs>");
      });
  module.attr("SparseMap").attr("__module__") = "tilery";  // What pickles name.
  module.def("sparse_map", build_map);
  module.def("map_of_table", build_map_of_table);
  module.def("table_of_map", copy_table);
  module.def("grid_pairs", find_pairs_on_grid);
  module.def("reference_map", build_reference_map);
}

}  // namespace tilery::python
