#include "ops/lut_matmul/experts/product.hpp"

#include "ops/lut_matmul/plan.hpp"
#include "ops/lut_matmul/rounding.hpp"
#include "ops/lut_matmul/weights/packed.hpp"

namespace tilery::ops::lut_matmul::experts {
namespace {

int64_t rounded_row_bytes(int64_t k, int64_t group_k, Sums sums) {
  return Spans(k, group_k, true, sums == Sums::narrow).row_bytes();
}

}  // namespace

ProductPlan::ProductPlan(const LutMatmulProblem& problem, detail::PlanState& plan) {
  const Target& target = plan.tiling.target;
  const auto choose = [&](int64_t rows) {
    LutLinearPlan alone;
    alone.problem = problem;
    alone.problem.m = rows;
    alone.tiling = {.target = target, .cores = 1, .space = lut_matmul::space_of(alone.problem)};
    lay_out_cpu_scratch(alone);
    for (const Kernel* kernel : alone.kernels) plan.add_kernel(*kernel);
    for (const CpuKernel<LinearEntries>* kernel : alone.cpu_kernels.all())
      row_bytes = greater(row_bytes, rounded_row_bytes(problem.k, problem.group.k, kernel->sums));
    scratch_bytes = greater(scratch_bytes, alone.scratch_bytes);
    return Choice{rows, alone.cpu_kernels, alone.scratch};
  };
  many = choose(problem.m);

  LutMatmulProblem one_row = problem;
  one_row.m = 1;
  const CpuKernels<LinearEntries> for_one_row(one_row, target);
  int64_t rows = problem.m;
  for (const CpuKernel<LinearEntries>* kernel : for_one_row.all())
    rows = lesser(rows, kernel->most_rows);
  few = rows == problem.m ? many : choose(rows);
}

Product::Product(const Checks& checks, const ProductPlan& plan, const LutWeights& weights,
                 const std::optional<TensorView>& bias)
    : plan_(plan), packed_(weights.packed()), bias_(bias) {
  const CpuKernel<LinearEntries>& few = plan.few.kernels.for_tables(weights.table_range());
  const CpuKernel<LinearEntries>& many = plan.many.kernels.for_tables(weights.table_range());
  entries_ = &many.entries(checks);
  sums_ = many.sums;
  few_ = few.multiply_in(few.entries(checks));
  many_ = many.multiply_in(*entries_);
  row_bytes_ = rounded_row_bytes(weights.k(), weights.group().k, sums_);
}

bool Product::rounds_as(const Product& other) const {
  const Codes& own = packed_.codes;
  const Codes& theirs = other.packed_.codes;
  return entries_ == other.entries_ && sums_ == other.sums_ && own.k == theirs.k &&
         own.group_k == theirs.group_k && own.lowest == theirs.lowest &&
         own.highest == theirs.highest;
}

void Product::round(const Workers& workers, const TensorView& x, Range rows,
                    std::byte* rounded) const {
  round_rows(*entries_, sums_, packed_.codes, x, rows, workers, rounded);
}

void Product::write_spare_row(std::byte* rounded, int64_t row) const {
  entries_->quantise(packed_.codes, sums_, DType::float32, nullptr, row, rounded);
}

void Product::multiply(int64_t expert, const std::byte* rounded, int64_t rows, Range columns,
                       const Destination& out, std::byte* scratch) const {
  const bool is_few = rows <= plan_.few.most_rows;
  Job job{.codes = packed_.codes_of(expert),
          .quantised = rounded,
          .out = out.data,
          .out_stride = out.stride,
          .out_dtype = out.dtype,
          .rows = {0, rows},
          .columns = columns,
          .layout = is_few ? plan_.few.layout : plan_.many.layout};
  if (bias_) {
    job.bias = row_start(*bias_, expert);
    job.bias_dtype = bias_->dtype;
  }
  (is_few ? few_ : many_)(job, scratch);
}

void for_each_expert(std::span<const int32_t> starts, Range rows,
                     FunctionRef<void(int64_t, Range)> visit) {
  auto next = starts.begin();
  while (!rows.empty()) {
    next = std::upper_bound(next, starts.end(), rows.begin);
    visit(next - starts.begin() - 1, {rows.begin, lesser(*next, rows.end)});
    rows.begin = *next;
  }
}

}  // namespace tilery::ops::lut_matmul::experts
