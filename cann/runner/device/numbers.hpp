// Elements of any dtype, widened for arithmetic and narrowed again.
#pragma once

#include <span>

#include "device/call.hpp"

namespace tilery::cann {

inline bool is_float(const Operand& operand) {
  return operand.number == Number::binary_float || operand.number == Number::brain_float;
}

// Calls `visit` with a value of the operand's own type.
template <class Visit>
void with_type(const Operand& operand, Visit visit) {
  if (operand.number == Number::other)
    refuse("arithmetic on complex, 8-bit float or 4-bit elements");
  const bool is_signed = operand.number == Number::signed_integer;
  if (operand.number == Number::brain_float) return visit(bfloat16_t{});
  if (operand.number == Number::binary_float) {
    return operand.size == 2 ? visit(half{}) : operand.size == 4 ? visit(0.0F) : visit(0.0);
  }
  switch (operand.size) {
    case 1: return is_signed ? visit(int8_t{}) : visit(uint8_t{});
    case 2: return is_signed ? visit(int16_t{}) : visit(uint16_t{});
    case 4: return is_signed ? visit(int32_t{}) : visit(uint32_t{});
    case 8: return is_signed ? visit(int64_t{}) : visit(uint64_t{});
    default: refuse("arithmetic on elements of over 8 bytes");
  }
}

// Wide is double, long double or int64_t. Narrowing to an integer wraps.
template <class Wide>
std::vector<Wide> widen(const Operand& type, const uint8_t* bytes, int64_t count);
template <class Wide>
Bytes narrow(const Operand& type, const std::vector<Wide>& values);

// Reads an operand in UB, or repeats a scalar.
template <class Wide>
std::vector<Wide> read_numbers(const Call& call, const Operand& operand, int64_t offset,
                               int64_t count);

// An element, repeated to fill this many bytes.
Bytes repeated(const void* element, int64_t element_size, int64_t bytes);

void combine(Atomic how, const Operand& type, uint8_t* into, const uint8_t* values, int64_t bytes);

}  // namespace tilery::cann
