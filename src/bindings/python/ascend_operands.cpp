// The converters between the matmul's operands and the vendor's.
#include "tilery/ascend_operands.hpp"

#include "bindings/python/operators.hpp"

namespace tilery::python {
namespace {

// `convert` reads the call's arguments and fills the outputs that it asks the call for.
void define(nb::module_& module, const char* name, void (*convert)(Call&)) {
  module.def(name, [op = concat("ascend.", name), convert](nb::handle arguments) {
    Call call(Checks(op), arguments);
    convert(call);
    return call.results();
  });
}

}  // namespace

void bind_ascend_operands(nb::module_& module) {
  define(module, "pack_codes", [](Call& call) {
    const TensorView codes = call.tensor("codes");
    const int64_t bits = call.integer("bits");
    call.checks().rank("codes", codes, 2, "[N, K]");
    const Dims shape = ascend::nz_shape(codes.shape[0], codes.shape[1], bits);
    ascend::pack_codes(codes, bits, call.output(call.get("codes"), DType::uint8, shape));
  });
  define(module, "unpack_codes", [](Call& call) {
    const TensorView x2 = call.tensor("x2");
    const Dims shape{call.integer("n"), call.integer("k")};
    ascend::unpack_codes(x2, call.integer("bits"),
                         call.output(call.get("x2"), DType::uint8, shape));
  });
  define(module, "pack_tables", [](Call& call) {
    const TensorView tables = call.tensor("tables");
    const int64_t bits = call.integer("bits");
    call.checks().rank("tables", tables, 3, "[groups along N, groups along K, entries]");
    const Dims shape{tables.shape[0], tables.shape[1] * ascend::table_bytes(bits)};
    ascend::pack_tables(tables, bits, call.output(call.get("tables"), DType::int8, shape));
  });
  define(module, "unpack_tables", [](Call& call) {
    const TensorView packed = call.tensor("x2_table");
    const int64_t bits = call.integer("bits");
    call.checks().rank("x2_table", packed, 2, "[groups along N, bytes]");
    const int64_t groups = packed.shape[1] / ascend::table_bytes(bits);
    const Dims shape{packed.shape[0], groups, int64_t{1} << bits};
    ascend::unpack_tables(packed, bits, call.output(call.get("x2_table"), DType::int8, shape));
  });
  define(module, "pack_scales", [](Call& call) {
    const TensorView scale = call.tensor("scale");
    ascend::pack_scales(scale, call.optional_tensor("offset"),
                        call.output(call.get("scale"), DType::uint64, scale.shape));
  });
  define(module, "unpack_scales", [](Call& call) {
    const TensorView words = call.tensor("x2_scale");
    const MutableTensorView scale = call.output(call.get("x2_scale"), DType::float32, words.shape);
    std::optional<MutableTensorView> offset;
    if (call.dtype("out_dtype") == DType::int8)
      offset = call.output(call.get("x2_scale"), DType::int32, words.shape);
    ascend::unpack_scales(words, scale, offset);
  });
}

}  // namespace tilery::python
