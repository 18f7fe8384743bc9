// lut_linear's kernels, on one expert's rows at a time.
#pragma once

#include "base/parallel.hpp"
#include "ops/lut_matmul/kernels.hpp"
#include "plan/state.hpp"

namespace tilery::ops::lut_matmul::experts {

// A plan cannot know how many rows an expert will get. So it has lut_linear's kernels for a few
// rows, and those for the most that there can be. Both round and add alike.
struct ProductPlan {
  struct Choice {
    int64_t most_rows = 0;
    CpuKernels<LinearEntries> kernels;
    ScratchLayout layout;
  };

  ProductPlan() = default;
  // Names the kernels in `plan`. problem.m is the most rows, and at least 1.
  ProductPlan(const LutMatmulProblem& problem, detail::PlanState& plan);

  int64_t row_block() const { return many.layout.row_block; }

  Choice few;
  Choice many;
  int64_t row_bytes = 0;  // The most that a rounded row takes.
  int64_t scratch_bytes = 0;
};

// Row 0, column 0 of some results.
struct Destination {
  void* data = nullptr;
  int64_t stride = 0;  // In elements.
  DType dtype = DType::float32;
};

// A ProductPlan with the weights of one call.
class Product {
 public:
  Product(const Checks& checks, const ProductPlan& plan, const LutWeights& weights,
          const std::optional<TensorView>& bias);

  int64_t row_bytes() const { return row_bytes_; }

  // Whether rows that were rounded for one serve the other.
  bool rounds_as(const Product& other) const;

  // Rounds some rows of a matrix into `rounded`, and ends them with a spare row.
  void round(const Workers& workers, const TensorView& x, Range rows, std::byte* rounded) const;

  // Kernels may read one row past their last, so that must be a rounded row too.
  void write_spare_row(std::byte* rounded, int64_t row) const;

  void multiply(int64_t expert, const std::byte* rounded, int64_t rows, Range columns,
                const Destination& out, std::byte* scratch) const;

 private:
  const ProductPlan& plan_;
  const detail::PackedCodes& packed_;
  const std::optional<TensorView>& bias_;
  const LinearEntries* entries_ = nullptr;
  Sums sums_ = Sums::bytes;
  Multiply few_ = nullptr;
  Multiply many_ = nullptr;
  int64_t row_bytes_ = 0;
};

// The rows of a tile that was planned for `planned` rows, when there are `live`. Every tile shrinks
// alike, so the cores stay even however many rows have no expert.
inline Range shrink(Range rows, int64_t planned, int64_t live) {
  return {rows.begin * live / planned, rows.end * live / planned};
}

// Calls visit(expert, its part of `rows`) for each that has any. Expert e begins at starts[e], and
// `rows` lie between the first start and the last.
void for_each_expert(std::span<const int32_t> starts, Range rows,
                     FunctionRef<void(int64_t, Range)> visit);

}  // namespace tilery::ops::lut_matmul::experts
