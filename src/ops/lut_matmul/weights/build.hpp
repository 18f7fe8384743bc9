#pragma once

#include "base/parallel.hpp"
#include "ops/lut_matmul/weights/packed.hpp"

namespace tilery::ops::lut_matmul {

// Packs a column at a time, so that no caller needs the whole matrix of codes.
class WeightsBuilder {
 public:
  // Takes a valid format, and checks `tables` against it.
  WeightsBuilder(const Checks& checks, const WeightFormat& format, int64_t n, int64_t k,
                 const TensorView& tables, const Context& context);

  // What a column's maker writes to. Scales are of the dtype given.
  struct Column {
    int64_t n;
    uint8_t* codes;     // [K]
    std::byte* scales;  // [groups along K]
    int worker;
  };

  const Workers& workers() const { return workers_; }

  // Calls make(column) for each, on the context's threads. Refuses a code that is too large, and a
  // scale that is not finite. If several columns fail, the error is the first one's.
  LutWeights build(FunctionRef<void(const Column&)> make);

 private:
  void pack_column(const Column& column);

  Checks checks_;
  std::shared_ptr<detail::PackedCodes> packed_;
  Workers workers_;
};

// The same table for every group, as a view.
TensorView repeated_table(const int8_t* table, const WeightFormat& format, int64_t n, int64_t k);

}  // namespace tilery::ops::lut_matmul
