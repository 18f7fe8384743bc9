// Cast, in each rounding mode.
#include <cmath>

#include "device/numbers.hpp"
#include "device/runs.hpp"

namespace tilery::cann {
namespace {

using AscendC::RoundMode;

template <class Wide>
Wide round_to_whole(Wide x, RoundMode mode) {
  switch (mode) {
    case RoundMode::CAST_FLOOR: return std::floor(x);
    case RoundMode::CAST_CEIL: return std::ceil(x);
    case RoundMode::CAST_ROUND: return std::round(x);
    case RoundMode::CAST_TRUNC: return std::trunc(x);
    case RoundMode::CAST_ODD:
      return std::fmod(std::floor(x), Wide{2}) != 0 ? std::floor(x) : std::ceil(x);
    default: return std::rint(x);
  }
}

// To a value that the float type holds, so that narrowing then changes nothing.
template <class Wide>
Wide round_to_float(Wide x, const Operand& type, RoundMode mode) {
  if (!std::isfinite(x) || x == 0 || type.size == 8) return x;
  const bool is_half = type.size == 2 && type.number == Number::binary_float;
  const int fraction_bits = is_half ? 10 : type.size == 2 ? 7 : 23;
  const int spacing = std::max(std::ilogb(x), is_half ? -14 : -126) - fraction_bits;
  return std::ldexp(round_to_whole(std::ldexp(x, -spacing), mode), spacing);
}

template <class Wide>
void round_all(std::vector<Wide>& values, const Operand& dst, const Operand& src, RoundMode mode) {
  if (!is_float(dst)) {
    const bool is_signed = dst.number == Number::signed_integer;
    const Wide span = std::ldexp(Wide{1}, 8 * dst.size - (is_signed ? 1 : 0));
    for (Wide& x : values) {
      x = std::isnan(x)
              ? 0
              : std::clamp<Wide>(round_to_whole(x, mode), is_signed ? -span : 0, span - 1);
    }
  } else if (dst.size == src.size && dst.number == src.number) {
    if (mode == RoundMode::CAST_NONE) return;
    for (Wide& x : values) x = round_to_whole(x, mode);
  } else if (mode > RoundMode::CAST_RINT) {  // Narrowing itself rounds ties to even.
    for (Wide& x : values) x = round_to_float(x, dst, mode);
  }
}

}  // namespace

void set_cast_scale(float scale) { running->cast_scale = scale; }

void convert_scalar(const Operand& dst, const Operand& src, RoundMode mode) {
  auto values = widen<long double>(src, static_cast<const uint8_t*>(src.address), 1);
  round_all(values, dst, src, mode);
  std::ranges::copy(narrow(dst, values), static_cast<uint8_t*>(const_cast<void*>(dst.address)));
}

void convert(const Operand& dst, const Operand& src, RoundMode mode, const Extent& extent) {
  const Call call("Cast", PIPE_V);
  const int64_t widest = std::max(dst.size, src.size);
  for (const Run& run : runs_of(call, extent, widest)) {
    call.check_aligned(dst);
    call.check_aligned(src);
    const auto convert_as = [&]<class Wide>(Wide /*example*/) {
      auto values = read_numbers<Wide>(call, src, run.offset_in(src, extent.a), run.count);
      if (src.number == Number::signed_integer && src.size == 4 &&
          dst.number == Number::binary_float && dst.size == 2) {
        for (Wide& x : values) x *= running->cast_scale;
      }
      round_all(values, dst, src, mode);
      call.write_ub(dst, run.offset_in(dst, extent.dst), narrow(dst, values));
    };
    widest == 8 ? convert_as(0.0L) : convert_as(0.0);  // A double cannot hold every int64.
  }
}

}  // namespace tilery::cann
