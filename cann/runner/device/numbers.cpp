#include "device/numbers.hpp"

#include <cstring>

namespace tilery::cann {

template <class Wide>
std::vector<Wide> widen(const Operand& type, const uint8_t* bytes, int64_t count) {
  std::vector<Wide> values(count);
  with_type(type, [&](auto element) {
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(&element, bytes + i * sizeof element, sizeof element);
      values[i] = static_cast<Wide>(element);  // NOLINT(bugprone-signed-char-misuse): int8.
    }
  });
  return values;
}

template <class Wide>
Bytes narrow(const Operand& type, const std::vector<Wide>& values) {
  Bytes bytes(values.size() * type.size);
  with_type(type, [&]<class T>(T element) {
    uint8_t* next = bytes.data();
    for (const Wide value : values) {
      element = static_cast<T>(value);
      std::memcpy(next, &element, sizeof element);
      next += sizeof element;
    }
  });
  return bytes;
}

template <class Wide>
std::vector<Wide> read_numbers(const Call& call, const Operand& operand, int64_t offset,
                               int64_t count) {
  if (operand.size == 0) return std::vector<Wide>(count);
  if (operand.is_scalar) {
    const auto* value = static_cast<const uint8_t*>(operand.address);
    return std::vector<Wide>(count, widen<Wide>(operand, value, 1)[0]);
  }
  return widen<Wide>(operand, call.read_ub(operand, offset, count * operand.size), count);
}

#define TILERY_INSTANTIATE(Wide)                                                   \
  template std::vector<Wide> widen<Wide>(const Operand&, const uint8_t*, int64_t); \
  template Bytes narrow<Wide>(const Operand&, const std::vector<Wide>&);           \
  template std::vector<Wide> read_numbers<Wide>(const Call&, const Operand&, int64_t, int64_t);
TILERY_INSTANTIATE(double)
TILERY_INSTANTIATE(long double)
TILERY_INSTANTIATE(int64_t)

Bytes repeated(const void* element, int64_t element_size, int64_t bytes) {
  Bytes filled(bytes);
  if (bytes > 0) std::memcpy(filled.data(), element, std::min(element_size, bytes));
  for (int64_t done = element_size; done < bytes; done *= 2) {
    std::memcpy(&filled[done], filled.data(), std::min(done, bytes - done));
  }
  return filled;
}

void combine(Atomic how, const Operand& type, uint8_t* into, const uint8_t* values, int64_t bytes) {
  const auto combine_as = [&]<class Wide>(Wide /*example*/) {
    std::vector<Wide> kept = widen<Wide>(type, into, bytes / type.size);
    const std::vector<Wide> given = widen<Wide>(type, values, bytes / type.size);
    for (size_t i = 0; i < kept.size(); ++i) {
      const Wide extreme =
          how == Atomic::max ? std::max(kept[i], given[i]) : std::min(kept[i], given[i]);
      kept[i] = how == Atomic::add ? kept[i] + given[i] : extreme;
    }
    std::ranges::copy(narrow(type, kept), into);
  };
  is_float(type) ? combine_as(0.0) : combine_as(int64_t{0});
}

}  // namespace tilery::cann
