// Vector arithmetic. Floats are computed in double and rounded once; integers wrap.
#include <cmath>

#include "device/numbers.hpp"
#include "device/runs.hpp"

namespace tilery::cann {
namespace {

// Of the first operand, the second, and what the destination held.
template <class Wide>
using Formula = Wide (*)(Wide a, Wide b, Wide old);

#define TILERY_FORMULA(name, ...)                                                   \
  case Op::name:                                                                    \
    return [](Wide a, [[maybe_unused]] Wide b, [[maybe_unused]] Wide old) -> Wide { \
      return __VA_ARGS__;                                                           \
    }

Formula<double> float_formula(Op op) {
  using Wide = double;
  switch (op) {
    TILERY_FORMULA(Add, a + b);
    TILERY_FORMULA(Sub, a - b);
    TILERY_FORMULA(Mul, a * b);
    TILERY_FORMULA(Div, a / b);
    TILERY_FORMULA(Max, a > b || std::isnan(a) ? a : b);
    TILERY_FORMULA(Min, a < b || std::isnan(a) ? a : b);
    TILERY_FORMULA(LeakyRelu, a < 0 ? a * b : a);
    TILERY_FORMULA(AddRelu, std::max(a + b, 0.0));
    TILERY_FORMULA(SubRelu, std::max(a - b, 0.0));
    TILERY_FORMULA(Power, std::pow(a, b));
    TILERY_FORMULA(Fmod, std::fmod(a, b));
    TILERY_FORMULA(MulAddDst, a * b + old);
    TILERY_FORMULA(FusedMulAdd, a * old + b);
    TILERY_FORMULA(Abs, std::fabs(a));
    TILERY_FORMULA(Relu, std::max(a, 0.0));
    TILERY_FORMULA(Exp, std::exp(a));
    TILERY_FORMULA(Log, std::log(a));
    TILERY_FORMULA(Log2, std::log2(a));
    TILERY_FORMULA(Log10, std::log10(a));
    TILERY_FORMULA(Sqrt, std::sqrt(a));
    TILERY_FORMULA(Rsqrt, 1 / std::sqrt(a));
    TILERY_FORMULA(Reciprocal, 1 / a);
    TILERY_FORMULA(Sin, std::sin(a));
    TILERY_FORMULA(Cos, std::cos(a));
    TILERY_FORMULA(Tan, std::tan(a));
    TILERY_FORMULA(Asin, std::asin(a));
    TILERY_FORMULA(Acos, std::acos(a));
    TILERY_FORMULA(Atan, std::atan(a));
    TILERY_FORMULA(Sinh, std::sinh(a));
    TILERY_FORMULA(Cosh, std::cosh(a));
    TILERY_FORMULA(Tanh, std::tanh(a));
    TILERY_FORMULA(Asinh, std::asinh(a));
    TILERY_FORMULA(Acosh, std::acosh(a));
    TILERY_FORMULA(Atanh, std::atanh(a));
    TILERY_FORMULA(Erf, std::erf(a));
    TILERY_FORMULA(Erfc, std::erfc(a));
    TILERY_FORMULA(Sigmoid, 1 / (1 + std::exp(-a)));
    TILERY_FORMULA(Sign, (a > 0) - (a < 0));
    TILERY_FORMULA(Floor, std::floor(a));
    TILERY_FORMULA(Ceil, std::ceil(a));
    TILERY_FORMULA(Trunc, std::trunc(a));
    TILERY_FORMULA(Round, std::nearbyint(a));
    default: return nullptr;
  }
}

// The runner is built with -fwrapv.
Formula<int64_t> integer_formula(Op op) {
  using Wide = int64_t;
  switch (op) {
    TILERY_FORMULA(Add, a + b);
    TILERY_FORMULA(Sub, a - b);
    TILERY_FORMULA(Mul, a * b);
    TILERY_FORMULA(Div, b == 0 ? -1 : b == -1 ? -a : a / b);
    TILERY_FORMULA(Max, std::max(a, b));
    TILERY_FORMULA(Min, std::min(a, b));
    TILERY_FORMULA(And, a & b);
    TILERY_FORMULA(Or, a | b);
    TILERY_FORMULA(Xor, a ^ b);
    TILERY_FORMULA(Not, ~a);
    TILERY_FORMULA(ShiftLeft, b < 0 || b > 63 ? 0 : a << b);
    TILERY_FORMULA(ShiftRight, a >> std::clamp<Wide>(b, 0, 63));
    TILERY_FORMULA(AddRelu, std::max<Wide>(a + b, 0));
    TILERY_FORMULA(SubRelu, std::max<Wide>(a - b, 0));
    TILERY_FORMULA(Power, std::llrint(std::pow(static_cast<long double>(a), b)));
    TILERY_FORMULA(MulAddDst, a * b + old);
    TILERY_FORMULA(FusedMulAdd, a * old + b);
    TILERY_FORMULA(Abs, a < 0 ? -a : a);
    TILERY_FORMULA(Relu, std::max<Wide>(a, 0));
    TILERY_FORMULA(Sign, (a > 0) - (a < 0));
    default: return nullptr;
  }
}

struct Operands {
  Operand dst;
  Operand a;
  Operand b;
  Operand old;  // Of size 0 if the formula has no use for it.
};

template <class Wide>
Bytes compute(const Call& call, Formula<Wide> formula, const Operands& in, const Extent& extent,
              const Run& run) {
  const auto read = [&](const Operand& operand, Strides strides) {
    return read_numbers<Wide>(call, operand, run.offset_in(operand, strides), run.count);
  };
  std::vector<Wide> values = read(in.a, extent.a);
  const std::vector<Wide> b = read(in.b, extent.b);
  const std::vector<Wide> old = in.old.size > 0 ? read(in.old, extent.dst) : std::vector<Wide>();
  for (int64_t i = 0; i < run.count; ++i) {
    values[i] = formula(values[i], b[i], old.empty() ? 0 : old[i]);
  }
  return narrow(in.dst, values);
}

Bytes copy_of(const Call& call, const Operand& source, Strides strides, const Run& run) {
  const int64_t bytes = run.count * source.size;
  if (source.is_scalar) return repeated(source.address, source.size, bytes);
  const uint8_t* values = call.read_ub(source, run.offset_in(source, strides), bytes);
  return {values, values + bytes};
}

}  // namespace

void apply(const char* name, Op op, const Operand& dst, const Operand& a, const Operand& b,
           const Extent& extent, const Operand& addend) {
  const Call call(name, PIPE_V);
  const bool reads_dst = addend.size == 0 && (op == Op::MulAddDst || op == Op::FusedMulAdd);
  Operands in{dst, a, b, reads_dst ? dst : addend};
  const bool uses_floats = is_float(dst) && float_formula(op) != nullptr;
  if (op != Op::Copy && !uses_floats && integer_formula(op) == nullptr) {
    stop(Kind::invalid, "integers are given to ", name, ", which takes floats");
  }
  const std::vector<Run> runs = runs_of(call, extent, dst.size);
  for (Operand* operand : {&in.dst, &in.a, &in.b, &in.old}) {
    if (!runs.empty()) call.check_aligned(*operand);
    if (is_float(*operand) && !uses_floats)
      operand->number = Number::unsigned_integer;  // Its bits.
  }
  for (const Run& run : runs) {
    const Bytes bytes = op == Op::Copy ? copy_of(call, a, extent.a, run)
                        : uses_floats  ? compute(call, float_formula(op), in, extent, run)
                                       : compute(call, integer_formula(op), in, extent, run);
    call.write_ub(dst, run.offset_in(dst, extent.dst), bytes);
  }
}

}  // namespace tilery::cann
