// The inside of LutWeights.
#pragma once

#include "base/checks.hpp"
#include "base/memory.hpp"
#include "ops/lut_matmul/weights/codes.hpp"
#include "tilery/lut_matmul.hpp"

namespace tilery {

// One run of bytes that describes itself: a header, lines, scales and tables. That lets it pass
// through PyTorch as a tensor. The header's first word names the layout.
struct detail::PackedCodes {
  std::shared_ptr<Storage<std::byte>> owned;  // Null, if the bytes are borrowed.
  std::span<const std::byte> bytes;
  ops::lut_matmul::Codes codes;
  int device = kOnHost;
  std::shared_ptr<const std::byte> records;  // On that GPU: see cuda/records.hpp.

  void read_codes(int64_t column, Range depth, uint8_t* to) const;
  void dequantize(int64_t column, const MutableTensorView& to) const;  // [K]
  TensorView scales_of(int64_t column) const;                          // [groups along K]
};

namespace ops::lut_matmul {

WeightFormat format_of(int64_t bits, LutGroup group, std::optional<DType> scale_dtype);

// Refuses sizes, a width or a group that no weights can have.
void validate(const WeightFormat& format, int64_t n, int64_t k, const Checks& checks);

// Zeros, for the format and the sizes of `codes`. The header waits until the tables are known.
std::shared_ptr<detail::PackedCodes> allocate_packed(const Codes& codes);
void write_header(detail::PackedCodes& packed, LutTableRange range);

// Where `arrays` has a plane; null if it is left out.
template <class Void>
const BasicTensorView<Void>* array_of(const BasicLutArrays<Void>& arrays, PlaneIndex index) {
  if (index == kScales) return arrays.scales ? &*arrays.scales : nullptr;
  return index == kCodes ? &arrays.codes : &arrays.tables;
}

// Weights on someone else's bytes, which must outlive them. It checks the header and the size,
// which is all that decides the addresses that a kernel reads.
LutWeights borrow_packed(const Checks& checks, const TensorView& bytes);

// Weights on a copy of bytes that were stored. It checks the tables and scales too.
LutWeights copy_packed(const Checks& checks, const TensorView& bytes);

LutWeights with_records(const LutWeights& weights, int device,
                        std::shared_ptr<const std::byte> records);

}  // namespace ops::lut_matmul
}  // namespace tilery
