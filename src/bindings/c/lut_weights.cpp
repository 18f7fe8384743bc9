#include "bindings/c/lut_weights.hpp"

#include "bindings/c/context.hpp"
#include "ops/lut_matmul/weights/packed.hpp"

using namespace tilery;
using namespace tilery::c;

namespace {

template <class Arrays>
Arrays arrays_in(const Call& call, const TileryLutPlanes& planes) {
  return {call.tensor("codes", planes.codes),     call.tensor("tables", planes.tables),
          call.optional("scales", planes.scales), call.optional("subscales", planes.subscales),
          call.optional("mins", planes.mins),     call.optional("zeros", planes.zeros),
          call.optional("order", planes.order)};
}

TileryLutPlanes first_planes(const TileryTensor* codes, const TileryTensor* tables,
                             const TileryTensor* scales) {
  TileryLutPlanes planes{};
  planes.struct_size = sizeof planes;
  planes.codes = codes;
  planes.tables = tables;
  planes.scales = scales;
  return planes;
}

}  // namespace

TileryStatus tilery_lut_pack(const TileryTensor* codes, const TileryTensor* tables,
                             const TileryTensor* scales, int64_t bits, int64_t group_n,
                             int64_t group_k, TileryLutWeights** weights) {
  return create("lut_pack", weights, [&](const Call& call) {
    return lut_pack(call.tensor("codes", codes), call.tensor("tables", tables), bits,
                    {group_n, group_k}, call.optional("scales", scales));
  });
}

TileryStatus tilery_lut_quantize(const TileryTensor* weight, int64_t bits, int64_t group_size,
                                 TileryLutWeights** weights) {
  return create("lut_quantize", weights, [&](const Call& call) {
    return lut_quantize(call.tensor("weight", weight), bits, group_size);
  });
}

TileryStatus tilery_lut_from_gguf(const TileryTensor* blocks, const char* type,
                                  TileryLutWeights** weights) {
  return create("lut_from_gguf", weights, [&](const Call& call) {
    return lut_from_gguf(call.tensor("blocks", blocks), call.text("type", type));
  });
}

const char* tilery_lut_gguf_type(int64_t index) {
  const char* name = nullptr;
  guarded("lut_gguf_types", [&](const Call&) {
    const std::vector<std::string_view> names = lut_gguf_types();
    if (index >= 0 && index < std::ssize(names)) name = literal(names[index]);
  });
  return name;
}

TileryStatus tilery_lut_to_gguf(const TileryLutWeights* weights, const char* type,
                                const TileryTensor* blocks) {
  return guarded("lut_to_gguf", [&](const Call& call) {
    lut_to_gguf(call.at("weights", weights).value, call.text("type", type),
                call.tensor("blocks", blocks));
  });
}

TileryStatus tilery_lut_from_source(const TileryLutSource* source, const TileryContext* context,
                                    TileryLutWeights** weights) {
  return create("lut_from_source", weights, [&](const Call& call) {
    const TileryLutSource given = call.read("source", source);
    call.require(
        std::ranges::count(std::array{given.codes, given.weight, given.blocks}, nullptr) == 2,
        "exactly one of codes, weight and blocks must be set");
    LentContext lent(call, context);
    if (given.weight != nullptr)
      return lut_quantize(call.tensor("weight", given.weight), given.bits,
                          given.group_k != 0 ? given.group_k : kDefaultGroupSize, lent.get());
    if (given.blocks != nullptr) {
      return lut_from_gguf(call.tensor("blocks", given.blocks), call.text("type", given.type),
                           lent.get());
    }
    return lut_pack(call.tensor("codes", given.codes), call.tensor("tables", given.tables),
                    given.bits, {given.group_n, given.group_k},
                    call.optional("scales", given.scales), lent.get());
  });
}

TileryStatus tilery_lut_from_arrays(const TileryTensor* codes, const TileryTensor* tables,
                                    const TileryTensor* scales, int64_t k, int64_t bits,
                                    int64_t group_n, int64_t group_k, TileryLutWeights** weights) {
  TileryLutPlanes planes = first_planes(codes, tables, scales);
  planes.k = k;
  planes.bits = bits;
  planes.group_n = group_n;
  planes.group_k = group_k;
  return tilery_lut_from_planes(&planes, nullptr, weights);
}

TileryStatus tilery_lut_from_planes(const TileryLutPlanes* planes, const TileryContext* context,
                                    TileryLutWeights** weights) {
  return create("lut_from_arrays", weights, [&](const Call& call) {
    const TileryLutPlanes given = call.read("planes", planes);
    return lut_from_arrays(arrays_in<LutArrays>(call, given), given.k, given.bits,
                           {given.group_n, given.group_k}, LentContext(call, context).get());
  });
}

TileryStatus tilery_lut_to_arrays(const TileryLutWeights* weights, const TileryTensor* codes,
                                  const TileryTensor* tables, const TileryTensor* scales) {
  const TileryLutPlanes planes = first_planes(codes, tables, scales);
  return tilery_lut_to_planes(weights, &planes);
}

TileryStatus tilery_describe_lut_plane(const TileryLutWeights* weights, const char* name,
                                       TileryTensor* plane) {
  return guarded("describe_lut_plane", [&](const Call& call) {
    using namespace ops::lut_matmul;
    const MutableLutArrays shapes = call.at("weights", weights).value.array_shapes();
    const auto* found = std::ranges::find(kPlaneNames, call.text("name", name));
    call.require(found != kPlaneNames.end(), "name is ", name, ", but must be ",
                 one_of({kPlaneNames.begin(), kPlaneNames.end()}));
    const auto* array = array_of(shapes, static_cast<PlaneIndex>(found - kPlaneNames.begin()));
    call.at("plane", plane) =
        array != nullptr ? form_of(array->dtype, array->shape) : TileryTensor{};
  });
}

TileryStatus tilery_lut_to_planes(const TileryLutWeights* weights, const TileryLutPlanes* planes) {
  return guarded("to_arrays", [&](const Call& call) {
    const LutWeights& own = call.at("weights", weights).value;
    own.to_arrays(arrays_in<MutableLutArrays>(call, call.read("planes", planes)));
  });
}

TileryStatus tilery_lut_dequantize(const TileryLutWeights* weights, const TileryTensor* out) {
  return guarded("dequantize", [&](const Call& call) {
    call.at("weights", weights).value.dequantize(call.tensor("out", out));
  });
}

TileryStatus tilery_lut_dequantize_rows(const TileryLutWeights* weights, const TileryTensor* rows,
                                        const TileryTensor* out) {
  return guarded("dequantize", [&](const Call& call) {
    call.at("weights", weights)
        .value.dequantize_rows(call.tensor("rows", rows), call.tensor("out", out));
  });
}

TileryStatus tilery_lut_expert(const TileryLutWeights* weights, int64_t index,
                               TileryLutWeights** expert) {
  return create("expert", expert,
                [&](const Call& call) { return call.at("weights", weights).value.expert(index); });
}

TileryStatus tilery_lut_to_device(const TileryLutWeights* weights, int64_t device,
                                  TileryLutWeights** moved) {
  return create("lut_to_device", moved, [&](const Call& call) {
    return call.at("weights", weights).value.to(call.device_of("the call", device));
  });
}

TileryStatus tilery_describe_lut_weights(const TileryLutWeights* weights,
                                         TileryLutWeightsInfo* info) {
  return guarded("describe_lut_weights", [&](const Call& call) {
    const LutWeights& own = call.at("weights", weights).value;
    const std::optional<DType> scale_dtype = own.scale_dtype();
    call.write(info, {.struct_size = 0,
                      .n = own.n(),
                      .k = own.k(),
                      .bits = own.bits(),
                      .group_n = own.group().n,
                      .group_k = own.group().k,
                      .scale_dtype = scale_dtype ? code_of(*scale_dtype) : 0,
                      .nbytes = own.nbytes(),
                      .device = code_of_device(own.device()),
                      .experts = own.experts(),
                      .format = own.format(),
                      .table_range = {own.table_range().lowest, own.table_range().highest}});
  });
}

void tilery_free_lut_weights(TileryLutWeights* weights) { delete weights; }
