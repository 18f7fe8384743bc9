#include "base/elements.hpp"

#include <array>
#include <cmath>

namespace tilery {
namespace {

// A 16-bit float, worked from its definition so that it can judge the kernels' conversions.
struct SmallFloat {
  int fraction_bits;
  int bias;

  int infinity() const { return (2 * bias + 1) << fraction_bits; }

  double decode(uint16_t bits) const {
    const int magnitude = bits & 0x7fff;
    const int exponent = magnitude >> fraction_bits;
    const int fraction = magnitude - (exponent << fraction_bits);
    const int digits = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
    double value = std::ldexp(digits, std::max(exponent, 1) - bias - fraction_bits);
    if (magnitude >= infinity()) value = fraction == 0 ? INFINITY : NAN;
    return bits == magnitude ? value : -value;
  }

  uint16_t encode(double value) const {
    int magnitude = infinity();
    if (std::isnan(value)) {
      magnitude |= 1 << (fraction_bits - 1);
    } else if (std::isfinite(value)) {
      const int exponent = std::max(std::ilogb(value), 1 - bias);
      const double digits = std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent));
      // The leading digit carries into the exponent field, as does rounding up.
      magnitude =
          std::min(((exponent + bias - 1) << fraction_bits) + static_cast<int>(digits), infinity());
    }
    return static_cast<uint16_t>(magnitude | (std::signbit(value) ? 0x8000 : 0));
  }
};

constexpr SmallFloat kFloat16{.fraction_bits = 10, .bias = 15};
constexpr SmallFloat kBFloat16{.fraction_bits = 7, .bias = 127};

// Not on the heap, because `run` promises not to allocate.
struct AllValues : std::array<float, 1 << 16> {
  explicit AllValues(const SmallFloat& format) {
    for (size_t bits = 0; bits < size(); ++bits)
      (*this)[bits] = static_cast<float>(format.decode(bits));
  }
};

template <class Visit>
auto with_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::int8: return visit(int8_t{});
    case DType::int16: return visit(int16_t{});
    case DType::int32: return visit(int32_t{});
    case DType::int64: return visit(int64_t{});
    case DType::uint16: return visit(uint16_t{});
    case DType::uint32: return visit(uint32_t{});
    case DType::uint64: return visit(uint64_t{});
    case DType::float32: return visit(float{});
    case DType::float64: return visit(double{});
    default: return visit(uint8_t{});
  }
}

bool is_small_float(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }

}  // namespace

int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t length : shape) count = saturating_product(count, length);
  return count;
}

int64_t offset_of_row(const TensorView& tensor, int axes, int64_t row) {
  int64_t offset = 0;
  for (int axis = axes - 1; axis > 0; --axis) {
    offset += row % tensor.shape[axis] * tensor.strides[axis];
    row /= tensor.shape[axis];
  }
  return axes > 0 ? offset + row * tensor.strides[0] : 0;
}

double read_element(const TensorView& tensor, int64_t offset) {
  if (is_small_float(tensor.dtype)) {
    static const AllValues float16_values(kFloat16);
    static const AllValues bfloat16_values(kBFloat16);
    const uint16_t bits = static_cast<const uint16_t*>(tensor.data)[offset];
    return (tensor.dtype == DType::float16 ? float16_values : bfloat16_values)[bits];
  }
  return with_type(tensor.dtype, [&]<class T>(T) {
    return static_cast<double>(static_cast<const T*>(tensor.data)[offset]);
  });
}

void write_element(const MutableTensorView& tensor, int64_t offset, double value) {
  if (is_small_float(tensor.dtype)) {
    const SmallFloat& format = tensor.dtype == DType::float16 ? kFloat16 : kBFloat16;
    static_cast<uint16_t*>(tensor.data)[offset] = format.encode(value);
    return;
  }
  with_type(tensor.dtype,
            [&]<class T>(T) { static_cast<T*>(tensor.data)[offset] = static_cast<T>(value); });
}

}  // namespace tilery
