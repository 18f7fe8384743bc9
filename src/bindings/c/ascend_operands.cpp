#include "tilery/ascend_operands.hpp"

#include "bindings/c/call.hpp"

using namespace tilery;
using namespace tilery::c;

namespace {

struct Operands {
  MutableTensorView plain;
  MutableTensorView packed;
  int64_t bits;
  std::optional<MutableTensorView> offset;
};

TileryStatus convert(std::string_view op, const TileryAscendOperandArgs* args,
                     void (*body)(const Operands&)) {
  return guarded(op, [&](const Call& call) {
    const TileryAscendOperandArgs given = call.read("args", args);
    body({call.tensor("plain", given.plain), call.tensor("packed", given.packed), given.bits,
          call.optional("offset", given.offset)});
  });
}

}  // namespace

TileryStatus tilery_ascend_nz_shape(int64_t n, int64_t k, int64_t bits, TileryTensor* x2) {
  return guarded("nz_shape", [&](const Call& call) {
    call.at("x2", x2) = form_of(DType::uint8, ascend::nz_shape(n, k, bits));
  });
}

TileryStatus tilery_ascend_table_bytes(int64_t bits, int64_t* bytes) {
  return guarded("table_bytes",
                 [&](const Call& call) { call.at("bytes", bytes) = ascend::table_bytes(bits); });
}

TileryStatus tilery_ascend_pack_codes(const TileryAscendOperandArgs* args) {
  return convert("pack_codes", args,
                 [](const Operands& own) { ascend::pack_codes(own.plain, own.bits, own.packed); });
}

TileryStatus tilery_ascend_unpack_codes(const TileryAscendOperandArgs* args) {
  return convert("unpack_codes", args, [](const Operands& own) {
    ascend::unpack_codes(own.packed, own.bits, own.plain);
  });
}

TileryStatus tilery_ascend_pack_tables(const TileryAscendOperandArgs* args) {
  return convert("pack_tables", args,
                 [](const Operands& own) { ascend::pack_tables(own.plain, own.bits, own.packed); });
}

TileryStatus tilery_ascend_unpack_tables(const TileryAscendOperandArgs* args) {
  return convert("unpack_tables", args, [](const Operands& own) {
    ascend::unpack_tables(own.packed, own.bits, own.plain);
  });
}

TileryStatus tilery_ascend_pack_scales(const TileryAscendOperandArgs* args) {
  return convert("pack_scales", args, [](const Operands& own) {
    ascend::pack_scales(own.plain, own.offset, own.packed);
  });
}

TileryStatus tilery_ascend_unpack_scales(const TileryAscendOperandArgs* args) {
  return convert("unpack_scales", args, [](const Operands& own) {
    ascend::unpack_scales(own.packed, own.plain, own.offset);
  });
}
