#include "tilery/tensor.hpp"

#include "base/elements.hpp"
#include "base/math.hpp"
#include "base/text.hpp"

namespace tilery {
namespace {

struct DTypeInfo {
  std::string_view name;
  int64_t bytes;
};

// In the order of the enum.
constexpr std::array<DTypeInfo, 13> kDTypes{{{"bool", 1},
                                             {"int8", 1},
                                             {"int16", 2},
                                             {"int32", 4},
                                             {"int64", 8},
                                             {"uint8", 1},
                                             {"uint16", 2},
                                             {"uint32", 4},
                                             {"uint64", 8},
                                             {"float16", 2},
                                             {"bfloat16", 2},
                                             {"float32", 4},
                                             {"float64", 8}}};

const DTypeInfo& info(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  require(index < kDTypes.size(), "tensor: dtype number ", index, " does not exist");
  return kDTypes[index];
}

}  // namespace

int64_t size_of(DType dtype) { return info(dtype).bytes; }
std::string_view name_of(DType dtype) { return info(dtype).name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

Dims::Dims(std::span<const int64_t> values) : size_(static_cast<int>(values.size())) {
  require(values.size() <= kMaxRank, "tensor: ", values.size(), " axes are too many; the limit is ",
          kMaxRank);
  std::copy(values.begin(), values.end(), values_.begin());
}

Dims dense_strides(const Dims& shape) {
  Dims strides = shape;
  int64_t step = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step = saturating_product(step, shape[axis]);
  }
  return strides;
}

}  // namespace tilery
