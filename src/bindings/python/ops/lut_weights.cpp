#include "bindings/python/ops/lut_weights.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/elements.hpp"
#include "ops/lut_matmul/cuda/entries.hpp"
#include "ops/lut_matmul/kernels.hpp"
#include "ops/lut_matmul/weights/packed.hpp"

namespace tilery::python {
namespace {

using namespace ops::lut_matmul;
using Weights = WithKind<LutWeights>;

std::vector<std::string> all_array_names() {
  std::vector<std::string> names(kPlaneNames.begin(), kPlaneNames.end());
  names.emplace_back("layout");
  return names;
}

Dims dims_of(const LutWeights& weights) {
  return shape_of(weights.packed()).with_experts({weights.n(), weights.k()});
}

nb::tuple array_names(const LutWeights& weights) {
  nb::list names;
  weights.packed().codes.for_each_plane(weights.n(), weights.k(),
                                        [&](const Plane& plane) { names.append(plane.name()); });
  names.append("layout");
  return nb::tuple(names);
}

Weights pack(nb::handle arguments) {
  Call call(Checks("lut_pack"), arguments);
  const TensorView codes = call.tensor("codes");
  const TensorView tables = call.tensor("tables");
  const std::optional<TensorView> scales = call.optional_tensor("scales");
  const int64_t bits = call.integer("bits");
  const LutGroup group = read_group(call);
  return {without_gil([&] { return lut_pack(codes, tables, bits, group, scales); }),
          call.get("codes")};
}

Weights quantize(nb::handle arguments) {
  Call call(Checks("lut_quantize"), arguments);
  const TensorView weight = call.tensor("weight");
  const int64_t bits = call.integer("bits");
  const int64_t group_size = call.integer("group_size");
  return {without_gil([&] { return lut_quantize(weight, bits, group_size); }), call.get("weight")};
}

Weights from_gguf(nb::handle arguments) {
  Call call(Checks("lut_from_gguf"), arguments);
  const TensorView blocks = call.tensor("blocks");
  const std::string type = call.text("ggml_type");
  return {without_gil([&] { return lut_from_gguf(blocks, type); }), call.get("blocks")};
}

Weights from_arrays(nb::handle arguments) {
  const Fields fields(Checks("lut_from_arrays"), arguments);
  fields.allow_only(all_array_names());
  const std::vector<int64_t> layout = fields.integers("layout");
  const int64_t format = layout.empty() ? 1 : layout[0];
  fields.checks().require(format == 1 || format == 2, "the arrays are of format ", format,
                          ", but this release reads only formats 1 and 2");
  if (layout.size() != 5 && (layout.size() != 6 || format == 1))
    fields.refuse("layout", fields.get("layout"), "[format, K, bits, gN, gK]");
  for (int i = 0; layout.size() == 6 && i < kPlaneCount; ++i) {
    const bool is_listed = (layout[5] >> i & 1) != 0;
    fields.checks().require(fields.has(kPlaneNames[i]) == is_listed, kPlaneNames[i],
                            is_listed ? " is missing" : " is not an array of these weights");
  }
  Call call(fields.checks(), arguments);
  LutArrays arrays{call.tensor("codes"), call.tensor("tables")};
  for (int i = kScales; i < kPlaneCount; ++i)
    optional_array(arrays, static_cast<PlaneIndex>(i)) = call.optional_tensor(kPlaneNames[i]);
  return {without_gil([&] {
            return lut_from_arrays(arrays, layout[1], layout[2], {layout[3], layout[4]});
          }),
          call.get("codes")};
}

Weights from_packed(nb::handle packed) {
  constexpr Checks kOwnChecks("LutLinear");
  const Borrowed bytes = borrow_array(kOwnChecks, "packed", packed, false);
  return {without_gil([&] { return copy_packed(kOwnChecks, bytes.view); }), packed};
}

// Reads only the header. Returns N, K, bits, gN, gK, the names of the stored arrays, and E or 0.
nb::tuple describe_packed(nb::handle packed) {
  constexpr Checks kOwnChecks("LutLinear");
  const LutWeights weights =
      borrow_packed(kOwnChecks, borrow_array(kOwnChecks, "packed", packed, false).view);
  return nb::make_tuple(weights.n(), weights.k(), weights.bits(), weights.group().n,
                        weights.group().k, array_names(weights), weights.experts());
}

nb::dict to_arrays(const Weights& self) {
  const LutWeights& weights = self.value;
  const nb::dict no_arguments;
  Call call(Checks("to_arrays"), no_arguments);
  nb::dict arrays;
  const auto add = [&](const char* name, DType dtype, const Dims& shape) {
    const nb::object array = new_array(call.checks(), self.like, dtype, shape);
    arrays[name] = array;
    return call.view(name, array, true);
  };
  MutableLutArrays views = weights.array_shapes();
  int64_t planes = 0;  // Format 2 lists them, since weights that had lost one would still load.
  for (int i = 0; i < kPlaneCount; ++i) {
    if (MutableTensorView* view = array_of(views, static_cast<PlaneIndex>(i))) {
      *view = add(kPlaneNames[i], view->dtype, view->shape);
      planes |= 1 << i;
    }
  }
  const LutGroup group = weights.group();
  const Dims layout{weights.format(), weights.k(), weights.bits(), group.n, group.k, planes};
  const int64_t entries = weights.format() == 1 ? 5 : 6;
  std::copy_n(layout.begin(), entries,
              static_cast<int64_t*>(add("layout", DType::int64, {entries}).data));
  without_gil([&] { weights.to_arrays(views); });
  return arrays;
}

nb::object dequantize(const Weights& weights) {
  const nb::dict no_arguments;
  Call call(Checks("dequantize"), no_arguments);
  const MutableTensorView out = call.output(weights.like, DType::float32, dims_of(weights.value));
  without_gil([&] { weights.value.dequantize(out); });
  return call.results();
}

nb::object rows_of_packed(nb::handle arguments) {
  Call call(Checks("dequantize_rows"), arguments);
  const LutWeights weights = borrow_packed(call.checks(), call.tensor("packed"));
  const TensorView rows = call.tensor("rows");
  call.checks().rank("rows", rows, 1, "[count]");
  const MutableTensorView out =
      call.output(call.get("rows"), call.dtype("dtype"), {rows.shape[0], weights.k()});
  without_gil([&] { weights.dequantize_rows(rows, out); });
  return call.results();
}

Weights expert_of(const Weights& weights, int64_t index) {
  return {without_gil([&] { return weights.value.expert(index); }), weights.like};
}

Weights moved(const Weights& weights, nb::handle device) {
  const auto index = nb::cast<int>(array_helper("device_index")("LutWeights.to", device));
  return {without_gil([&] { return weights.value.to(index); }), weights.like};
}

// Neither is read-only, because PyTorch has no such tensors.
nb::ndarray<nb::pytorch, uint8_t> gpu_packed_bytes(const Weights& weights) {
  const detail::PackedCodes& packed = weights.value.packed();
  require(packed.device != kOnHost, "the weights are not on a GPU");
  const auto size = static_cast<size_t>(cuda::all_record_bytes(packed.codes));
  return {const_cast<std::byte*>(packed.records.get()),
          {size},
          nb::find(weights),
          {},
          nb::dtype<uint8_t>(),
          nb::device::cuda::value,
          packed.device};
}

nb::ndarray<nb::numpy, uint8_t> packed_bytes(const Weights& weights) {
  const std::span<const std::byte> bytes = weights.value.packed().bytes;
  return {const_cast<std::byte*>(bytes.data()), {bytes.size()}, nb::find(weights)};
}

LutWeights borrow_weights(Call& call, nb::handle packed, nb::handle gpu_packed) {
  LutWeights weights =
      borrow_packed(call.checks(), borrow_array(call.checks(), "packed", packed, false).view);
  if (gpu_packed.is_none()) return weights;
  const TensorView records = call.view("gpu_packed", gpu_packed, false);
  call.checks().exactly("gpu_packed", records, DType::uint8,
                        {cuda::all_record_bytes(weights.packed().codes)});
  call.checks().dense("gpu_packed", records);
  call.checks().require(reinterpret_cast<uintptr_t>(records.data) % 16 == 0,
                        "gpu_packed is not aligned");
  return with_records(weights, records.device,
                      {std::shared_ptr<void>(), static_cast<const std::byte*>(records.data)});
}

}  // namespace

LutGroup read_group(const Fields& fields) {
  const std::vector<int64_t> sizes = fields.integers("group", 2, "(gN, gK)");
  return {sizes[0], sizes[1]};
}

LutForm read_form(const Fields& fields) {
  LutForm form{fields.integer("bits"), read_group(fields)};
  if (fields.has("table_range")) {
    const std::vector<int64_t> ends = fields.integers("table_range", 2, "(lowest, highest)");
    form.table_range = {ends[0], ends[1]};
  }
  return form;
}

nb::dict describe_form(const LutForm& form) {
  nb::dict dict;
  dict["bits"] = form.bits;
  dict["group"] = to_python(Dims{form.group.n, form.group.k});
  const auto [lowest, highest] = form.table_range;
  if (highest - lowest < kAnyTable) dict["table_range"] = to_python(Dims{lowest, highest});
  return dict;
}

LutWeights read_weights(Call& call) {
  if (call.has("packed")) {
    LutWeights weights = borrow_weights(
        call, call.get("packed"), call.has("gpu_packed") ? call.get("gpu_packed") : nb::none());
    call.checks().require(call.integer("n") == weights.n(), "n is ", call.integer("n"),
                          ", but the weights have N = ", weights.n());
    return weights;
  }
  const nb::handle given = call.get("weights");
  if (!nb::isinstance<Weights>(given) && nb::hasattr(given, "packed"))
    return borrow_weights(call, given.attr("packed"), given.attr("gpu_packed"));
  return call.object<Weights>("weights", "LutWeights, from lut_pack").value;
}

void bind_lut_weights(nb::module_& module) {
  nb::class_<Weights>(module, "LutWeights",
                      "A quantised `[N, K]` matrix, or one for each of E experts.\n"
                      "\n"
                      "`lut_quantize`, `lut_from_gguf`, `lut_pack` and `lut_from_arrays`\n"
                      "make them. They never change, and can be pickled.")
      .def_prop_ro(
          "shape", [](const Weights& w) { return nb::tuple(to_python(dims_of(w.value))); },
          "`(N, K)`, or `(E, N, K)` with experts.")
      .def_prop_ro(
          "format", [](const Weights& w) { return w.value.format(); },
          "1 for one matrix of 1, 2 or 4 bits with only tables and scales. 2 for anything else.")
      .def_prop_ro(
          "bits", [](const Weights& w) { return w.value.bits(); },
          "The bits of each weight's code.")
      .def_prop_ro(
          "group",
          [](const Weights& w) { return nb::make_tuple(w.value.group().n, w.value.group().k); },
          "`(gN, gK)`: the rows and the columns that share one table.")
      .def_prop_ro(
          "table_range",
          [](const Weights& w) {
            return nb::make_tuple(w.value.table_range().lowest, w.value.table_range().highest);
          },
          "The lowest and the highest entry of any table.")
      .def_prop_ro(
          "array_names", [](const Weights& w) { return array_names(w.value); },
          "The names of the arrays that `to_arrays` returns.")
      .def_prop_ro(
          "nbytes", [](const Weights& w) { return w.value.nbytes(); },
          "The bytes that the packed weights take.")
      .def_prop_ro(
          "device",
          [](const Weights& w) {
            return w.value.device() == kOnHost ? "cpu" : place_of(w.value.device());
          },
          "Where the weights can be used: `cpu` or `cuda:N`.")
      .def("to", moved, nb::arg("device"),
           "Returns the same weights, ready for tensors on a device.\n"
           "\n"
           "Args:\n"
           "    device: `cpu`, `cuda` or `cuda:N`, as a string or a `torch.device`.\n"
           "\n"
           "Raises:\n"
           "    Error: If there is no such device, or experts are sent to a GPU.")
      .def("expert", expert_of, nb::arg("index"),
           "Returns a copy of one expert's `[N, K]` matrix.\n"
           "\n"
           "Args:\n"
           "    index: From 0 to E - 1.\n"
           "\n"
           "Raises:\n"
           "    Error: If there are no experts, or `index` is out of range.")
      .def("dequantize", dequantize,
           "Returns the weights as a float32 array of their shape, on the CPU.")
      .def("to_arrays", to_arrays,
           "Returns the stored arrays by name, which `lut_from_arrays` takes.")
      .def("__getstate__", to_arrays)
      .def("__setstate__",
           [](Weights& self, nb::handle arrays) { new (&self) Weights(from_arrays(arrays)); })
      .def("__repr__", [](const Weights& w) {
        return concat("<tilery.LutWeights ", dims_of(w.value), ", ", w.value.bits(), "-bit>");
      });
  module.attr("LutWeights").attr("__module__") = "tilery";  // What pickles name.
  module.attr("lut_array_names") = nb::tuple(nb::cast(all_array_names()));
  module.def("lut_pack", pack);
  module.def("lut_quantize", quantize);
  module.def("lut_from_gguf", from_gguf);
  module.def("lut_from_arrays", from_arrays);
  module.def("lut_from_packed", from_packed);
  module.def("describe_packed", describe_packed);
  module.def("lut_rows", rows_of_packed);
  module.def("packed_bytes", packed_bytes);
  module.def("gpu_packed_bytes", gpu_packed_bytes);
}

}  // namespace tilery::python
