// The inside of LutWeights.
#pragma once

#include "base/checks.hpp"
#include "base/elements.hpp"
#include "base/memory.hpp"
#include "ops/lut_matmul/weights/codes.hpp"
#include "tilery/lut_matmul.hpp"

namespace tilery {

// One run of bytes that describes itself: a header, then each expert's planes. That lets it pass
// through PyTorch as a tensor. The header's first word names the layout.
struct detail::PackedCodes {
  std::shared_ptr<Storage<std::byte>> owned;  // Null, if the bytes are borrowed.
  std::span<const std::byte> bytes;
  ops::lut_matmul::Codes codes;  // The matrix, or the first expert's.
  int64_t experts = 0;           // 0 for a plain matrix.
  int64_t expert_bytes = 0;      // From one expert's planes to the next one's.
  int device = kOnHost;
  std::shared_ptr<const std::byte> records;  // On that GPU: see cuda/records.hpp.

  // All experts have one format, one size and one range of tables, and none has an order.
  ops::lut_matmul::Codes codes_of(int64_t expert) const {
    return codes.moved_by(expert * expert_bytes);
  }
  int64_t format() const { return codes.is_plain() && experts == 0 ? 1 : 2; }
  int64_t matrices() const { return greater(experts, 1); }
};

namespace ops::lut_matmul {

inline constexpr int64_t kMostExperts = 1 << 20;

WeightFormat format_of(int64_t bits, LutGroup group, std::optional<DType> scale_dtype);

// Refuses sizes, a width, a group or a set of planes that no weights can have.
void validate(const WeightFormat& format, int64_t n, int64_t k, const Checks& checks);
void require_plain_width(const Checks& checks, int64_t bits);

// [N, K], [E, N, K], or the like for any array of theirs.
struct WeightShape {
  int64_t experts = 0;
  int64_t n = 0;
  int64_t k = 0;

  // Refuses any other rank, and no experts at all.
  static WeightShape of(const Checks& checks, std::string_view name, const TensorView& array,
                        std::string_view last_axis);

  Dims with_experts(const Dims& shape) const;

  // One expert's part of an array, or all of a plain matrix's.
  template <class Void>
  BasicTensorView<Void> part_of(const BasicTensorView<Void>& array, int64_t expert) const {
    if (experts == 0) return array;
    return {row_start(array, expert), array.dtype,
            Dims({array.shape.begin() + 1, array.shape.end()}),
            Dims({array.strides.begin() + 1, array.strides.end()})};
  }
};

inline WeightShape shape_of(const detail::PackedCodes& packed) {
  return {packed.experts, packed.codes.n, packed.codes.k};
}

// Zeros. The header waits until the tables are known.
std::shared_ptr<detail::PackedCodes> allocate_packed(const WeightFormat& format,
                                                     const WeightShape& shape);
void write_header(detail::PackedCodes& packed, LutTableRange range);

// Refuses a scale or a min that is not finite, and an order that misses a k.
void check_values(const Checks& checks, const detail::PackedCodes& packed);

// A column's cells of a plane from kScales to kZeros.
TensorView cells_of(const Codes& codes, const Plane& plane, int64_t column);

// Writes a column's K codes, and up to 3 more.
void read_codes(const Codes& codes, int64_t column, uint8_t* to);

// Where `arrays` has a plane from kScales on.
template <class Arrays>
auto& optional_array(Arrays& arrays, PlaneIndex index) {
  return *std::array{&arrays.scales, &arrays.subscales, &arrays.mins, &arrays.zeros,
                     &arrays.order}[index - kScales];
}

// The same for any plane; null if it is left out.
template <class Arrays>
auto* array_of(Arrays& arrays, PlaneIndex index) {
  if (index <= kTables) return index == kCodes ? &arrays.codes : &arrays.tables;
  auto& array = optional_array(arrays, index);
  return array ? &*array : nullptr;
}

// Weights on someone else's bytes, which must outlive them. It checks the header and the size.
// Nothing else decides the addresses that a kernel reads, but for an order, which kernels clamp.
LutWeights borrow_packed(const Checks& checks, const TensorView& bytes);

// Weights on a copy of bytes that were stored. It checks the tables and scales too.
LutWeights copy_packed(const Checks& checks, const TensorView& bytes);

LutWeights with_records(const LutWeights& weights, int device,
                        std::shared_ptr<const std::byte> records);

}  // namespace ops::lut_matmul
}  // namespace tilery
