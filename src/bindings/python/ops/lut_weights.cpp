#include "bindings/python/ops/lut_weights.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/elements.hpp"
#include "ops/lut_matmul/cuda/entries.hpp"
#include "ops/lut_matmul/weights/packed.hpp"

namespace tilery::python {
namespace {

using namespace ops::lut_matmul;
using Weights = WithKind<LutWeights>;

// The first entry of the array "layout", which goes on with K, bits, gN and gK.
constexpr int64_t kArraysFormat = 1;

std::vector<std::string> all_array_names() {
  std::vector<std::string> names(kPlaneNames.begin(), kPlaneNames.end());
  names.emplace_back("layout");
  return names;
}

nb::tuple array_names(const LutWeights& weights) {
  nb::list names;
  weights.packed().codes.for_each_plane([&](const Plane& plane) { names.append(plane.name()); });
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
  fields.checks().require(layout.empty() || layout[0] == kArraysFormat, "the arrays are of format ",
                          layout.empty() ? 0 : layout[0], ", but this release reads only format ",
                          kArraysFormat);
  if (layout.size() != 5)
    fields.refuse("layout", fields.get("layout"), "[format, K, bits, gN, gK]");
  Call call(fields.checks(), arguments);
  const LutArrays arrays{call.tensor("codes"), call.tensor("tables"),
                         call.optional_tensor("scales")};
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

// Reads only the header. Returns N, K, bits, gN, gK and the names of the stored arrays.
nb::tuple describe_packed(nb::handle packed) {
  constexpr Checks kOwnChecks("LutLinear");
  const LutWeights weights =
      borrow_packed(kOwnChecks, borrow_array(kOwnChecks, "packed", packed, false).view);
  return nb::make_tuple(weights.n(), weights.k(), weights.bits(), weights.group().n,
                        weights.group().k, array_names(weights));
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
  std::array<std::optional<MutableTensorView>, kPlaneCount> planes;
  weights.packed().codes.for_each_plane([&](const Plane& plane) {
    planes[plane.index] =
        add(plane.name(), plane.dtype, plane.stored_shape(weights.n(), weights.k()));
  });
  const MutableLutArrays views{planes[kCodes].value_or(MutableTensorView{}),
                               planes[kTables].value_or(MutableTensorView{}), planes[kScales]};
  const LutGroup group = weights.group();
  const Dims layout{kArraysFormat, weights.k(), weights.bits(), group.n, group.k};
  std::ranges::copy(layout,
                    static_cast<int64_t*>(add("layout", DType::int64, {layout.size()}).data));
  without_gil([&] { weights.to_arrays(views); });
  return arrays;
}

nb::object dequantize(const Weights& weights) {
  const nb::dict no_arguments;
  Call call(Checks("dequantize"), no_arguments);
  const MutableTensorView out =
      call.output(weights.like, DType::float32, {weights.value.n(), weights.value.k()});
  without_gil([&] { weights.value.dequantize(out); });
  return call.results();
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
  nb::class_<Weights>(module, "LutWeights", "An [N, K] matrix of codes, tables and perhaps scales.")
      .def_prop_ro("shape",
                   [](const Weights& w) { return nb::make_tuple(w.value.n(), w.value.k()); })
      .def_prop_ro("bits", [](const Weights& w) { return w.value.bits(); })
      .def_prop_ro(
          "group",
          [](const Weights& w) { return nb::make_tuple(w.value.group().n, w.value.group().k); })
      .def_prop_ro("table_range",
                   [](const Weights& w) {
                     return nb::make_tuple(w.value.table_range().lowest,
                                           w.value.table_range().highest);
                   })
      .def_prop_ro("array_names", [](const Weights& w) { return array_names(w.value); })
      .def_prop_ro("nbytes", [](const Weights& w) { return w.value.nbytes(); })
      .def_prop_ro("device",
                   [](const Weights& w) {
                     return w.value.device() == kOnHost ? "cpu" : place_of(w.value.device());
                   })
      .def("to", moved, nb::arg("device"), "The same weights, for tensors on this device.")
      .def("dequantize", dequantize, "The weights as float32 [N, K], on the CPU.")
      .def("to_arrays", to_arrays, "The stored form, by name, which lut_from_arrays() takes.")
      .def("__getstate__", to_arrays)
      .def("__setstate__",
           [](Weights& self, nb::handle arrays) { new (&self) Weights(from_arrays(arrays)); })
      .def("__repr__", [](const Weights& w) {
        return concat("<tilery.LutWeights ", Dims{w.value.n(), w.value.k()}, ", ", w.value.bits(),
                      "-bit>");
      });
  module.attr("LutWeights").attr("__module__") = "tilery";  // What pickles name.
  module.attr("lut_array_names") = nb::tuple(nb::cast(all_array_names()));
  module.def("lut_pack", pack);
  module.def("lut_quantize", quantize);
  module.def("lut_from_gguf", from_gguf);
  module.def("lut_from_arrays", from_arrays);
  module.def("lut_from_packed", from_packed);
  module.def("describe_packed", describe_packed);
  module.def("packed_bytes", packed_bytes);
  module.def("gpu_packed_bytes", gpu_packed_bytes);
}

}  // namespace tilery::python
