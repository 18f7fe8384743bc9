// Comparisons into bits, and choices by bits.
#include <cstring>

#include "device/numbers.hpp"
#include "device/runs.hpp"
#include "device/ub.hpp"
#include "job.hpp"

namespace tilery::cann {
namespace {

using AscendC::CMPMODE;
using AscendC::SELMODE;

template <class Wide>
bool holds(CMPMODE mode, Wide a, Wide b) {
  switch (mode) {
    case CMPMODE::LT: return a < b;
    case CMPMODE::GT: return a > b;
    case CMPMODE::EQ: return a == b;
    case CMPMODE::LE: return a <= b;
    case CMPMODE::GE: return a >= b;
    default: return a != b;
  }
}

}  // namespace

void compare(const Operand& bits, const Operand& a, const Operand& b, CMPMODE mode,
             const Extent& extent) {
  const Call call("Compare", PIPE_V);
  if (extent.repeats < 0 && extent.mask.count * a.size % kRepeatBytes != 0) {
    note(Kind::advice, call.site(), "Compare is given ", extent.mask.count,
         " elements, but they must fill a multiple of 256 bytes; a chip may drop the rest");
  }
  for (const Run& run : runs_of(call, extent, a.size)) {
    for (const Operand* operand : {&bits, &a, &b}) call.check_aligned(*operand);
    const int64_t skipped = run.index % 8;
    Bytes packed(divide_up(skipped + run.count, 8));
    if (skipped > 0) packed[0] = *call.read_ub(bits, run.index / 8, 1) & ((1 << skipped) - 1);
    const auto compare_as = [&]<class Wide>(Wide /*example*/) {
      const auto left = read_numbers<Wide>(call, a, run.offset_in(a, extent.a), run.count);
      const auto right = read_numbers<Wide>(call, b, run.offset_in(b, extent.b), run.count);
      for (int64_t i = 0; i < run.count; ++i) {
        packed[(skipped + i) / 8] |= holds(mode, left[i], right[i]) << (skipped + i) % 8;
      }
    };
    a.size == 8 ? compare_as(0.0L) : compare_as(0.0);
    call.write_ub(bits, run.index / 8, packed);
  }
}

void choose(const Operand& dst, const Operand& bits, const Operand& a, const Operand& b,
            SELMODE mode, const Extent& extent) {
  constexpr int64_t kReservedBytes = 8192;
  const Call call("Select", PIPE_V);
  const bool reuses_bits = mode == SELMODE::VSEL_CMPMASK_SPR;
  if (!reuses_bits && chip().arch == 2201 && free_scratch_bytes() < kReservedBytes) {
    note(Kind::advice, call.site(), "Select is documented to need 8 KiB of UB kept free, but only ",
         std::max<int64_t>(free_scratch_bytes(), 0), " bytes are");
  }
  const int64_t period = reuses_bits ? kRepeatBytes / dst.size : INT64_MAX;
  for (const Run& run : runs_of(call, extent, dst.size)) {
    for (const Operand* operand : {&dst, &bits, &a, &b}) call.check_aligned(*operand);
    const int64_t size = run.count * dst.size;
    const int64_t first = run.index % period;
    const int64_t bit_bytes = divide_up(std::min(first + run.count, period), 8) - first / 8;
    const uint8_t* chosen = call.read_ub(bits, first / 8, bit_bytes);
    const uint8_t* ones = call.read_ub(a, run.offset_in(a, extent.a), size);
    Bytes values = b.is_scalar ? repeated(b.address, b.size, size) : Bytes(size);
    if (!b.is_scalar)
      std::memcpy(values.data(), call.read_ub(b, run.offset_in(b, extent.b), size), size);
    for (int64_t i = 0, bit = first; i < run.count; ++i, bit = bit + 1 < period ? bit + 1 : 0) {
      if ((chosen[bit / 8 - first / 8] >> bit % 8 & 1) == 0) continue;
      std::memcpy(&values[i * dst.size], ones + i * dst.size, dst.size);
    }
    call.write_ub(dst, run.offset_in(dst, extent.dst), values);
  }
}

}  // namespace tilery::cann
