#pragma once

#include "base/parallel.hpp"
#include "ops/lut_matmul/weights/packed.hpp"

namespace tilery::ops::lut_matmul {

// One column's row of each stored array, but with a byte for each code.
using ColumnRows = std::array<uint8_t*, kOrder>;

// Packs a column at a time, so that no caller needs the whole matrix of codes.
class WeightsBuilder {
 public:
  // Takes a valid format, and checks `tables` against it.
  WeightsBuilder(const Checks& checks, const WeightFormat& format, const WeightShape& shape,
                 const TensorView& tables, const Context& context);

  // What a column's maker writes to.
  struct Column {
    int64_t expert;
    int64_t n;
    int worker;
    ColumnRows rows;
  };

  const Workers& workers() const { return workers_; }

  void set_order(const TensorView& order);

  // Calls make(column) for each, on the context's threads. Refuses a code that is too large, and
  // what check_values() does. If several columns fail, the error is the first one's.
  LutWeights build(FunctionRef<void(const Column&)> make);

 private:
  void pack_column(const Codes& codes, const Column& column) const;

  Checks checks_;
  std::shared_ptr<detail::PackedCodes> packed_;
  std::vector<Plane> cell_planes_;  // Those from kScales to kZeros.
  Workers workers_;
};

// The same table for every group and expert, as a view.
TensorView repeated_table(const int8_t* table, const WeightFormat& format,
                          const WeightShape& shape);

}  // namespace tilery::ops::lut_matmul
