// The inside of LutWeights, and how it is built.
#pragma once

#include "base/checks.hpp"
#include "base/memory.hpp"
#include "base/parallel.hpp"
#include "ops/lut_matmul/cpu/kernels.hpp"
#include "tilery/lut_matmul.hpp"

namespace tilery {

// One run of bytes that describes itself: a header, lines, scales and tables. That lets it pass
// through PyTorch as a tensor. The header's first word names the layout.
struct detail::PackedCodes {
  std::shared_ptr<Storage<std::byte>> owned;  // Null, if the bytes are borrowed.
  std::span<const std::byte> bytes;
  ops::lut_matmul::Codes codes;
  int device = kOnHost;
  std::shared_ptr<const std::byte> records;  // On that GPU: see cuda/format.hpp.

  void read_codes(int64_t column, Range depth, uint8_t* to) const;
  void dequantize(int64_t column, const MutableTensorView& to) const;  // [K]
  TensorView scales_of(int64_t column) const;                          // [groups along K]
};

namespace ops::lut_matmul {

// Weights on someone else's bytes, which must outlive them. It checks the header and the size,
// which is all that decides the addresses that a kernel reads.
LutWeights borrow_packed(const Checks& checks, const TensorView& bytes);

// Weights on a copy of bytes that were stored. It checks the tables and scales too.
LutWeights copy_packed(const Checks& checks, const TensorView& bytes);

LutWeights with_records(const LutWeights& weights, int device,
                        std::shared_ptr<const std::byte> records);

// Packs a column at a time, so that no caller needs the whole matrix of codes.
class WeightsBuilder {
 public:
  // Validates the shape, and `tables` against it.
  WeightsBuilder(const Checks& checks, const LutMatmulProblem& shape, const TensorView& tables,
                 std::optional<DType> scale_dtype);

  // What a column's maker writes to. Scales are of the dtype given.
  struct Column {
    int64_t n;
    uint8_t* codes;     // [K]
    std::byte* scales;  // [groups along K]
    int worker;
  };

  const Workers& workers() const { return workers_; }

  // Calls make(column) for each, on the default threads. Refuses a code that is too large, and a
  // scale that is not finite. If several columns fail, the error is the first one's.
  LutWeights build(FunctionRef<void(const Column&)> make);

 private:
  void pack_tables(const TensorView& tables, uint8_t* to);
  void pack_column(const Column& column);

  Checks checks_;
  std::shared_ptr<detail::PackedCodes> packed_;
  Workers workers_;
};

// The same table for every group, as a view.
TensorView repeated_table(const int8_t* table, const LutMatmulProblem& shape);

}  // namespace ops::lut_matmul
}  // namespace tilery
