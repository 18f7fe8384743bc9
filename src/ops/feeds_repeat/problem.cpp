#include "ops/feeds_repeat/problem.hpp"

#include "base/elements.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::feeds_repeat {

void validate(const FeedsRepeatProblem& problem) {
  constexpr int64_t kMaxBytes = int64_t{1} << 56;
  kChecks.in_range("rows", problem.rows, 0, kMaxBytes);
  kChecks.in_range("row_elements", problem.row_elements, 0, kMaxBytes);
  kChecks.in_range("output_size", problem.output_size, 0, kMaxBytes);
  kChecks.require(saturating_product(problem.output_size, problem.row_elements,
                                     size_of(problem.dtype)) <= kMaxBytes,
                  "an output of ", problem.output_size, " rows of ", problem.row_elements,
                  " elements is larger than 2^56 bytes");
}

void require_planned(const Checks& checks, const FeedsRepeatProblem& problem,
                     const FeedsRepeatProblem& planned) {
  checks.as_planned("rows", problem.rows, planned.rows);
  checks.as_planned("row_elements", problem.row_elements, planned.row_elements);
  checks.as_planned("output_size", problem.output_size, planned.output_size);
  checks.as_planned("dtype", problem.dtype, planned.dtype);
}

Space space_of(const FeedsRepeatProblem& problem) {
  return dense_space({{"row"}, {"element"}}, {problem.output_size, problem.row_elements});
}

Dims out_shape(const FeedsRepeatArgs& args) {
  return with_rows(args.feeds.shape, args.output_size);
}

void check_output(const FeedsRepeatArgs& args) {
  kChecks.exactly("out", args.out, args.feeds.dtype, out_shape(args));
  kChecks.dense("out", args.out);
  kChecks.writable("out", args.out, {args.feeds, args.repeats});
}

Checked resolve(const FeedsRepeatArgs& args) {
  const TensorView& feeds = args.feeds;
  kChecks.rank("feeds", feeds, std::max(feeds.rank(), 1), "[rows, ...]");
  kChecks.dense("feeds", feeds, 1);
  kChecks.dtype("repeats", args.repeats.dtype, {DType::int32, DType::int64});
  kChecks.exactly("repeats", args.repeats, args.repeats.dtype, {feeds.shape[0]});
  const FeedsRepeatProblem problem{.rows = feeds.shape[0],
                                   .row_elements = row_elements_of(feeds),
                                   .output_size = args.output_size,
                                   .dtype = feeds.dtype};
  validate(problem);
  return {args, problem};
}

}  // namespace tilery::ops::feeds_repeat

tilery::FeedsRepeatProblem tilery::problem_of(const FeedsRepeatArgs& args) {
  return ops::feeds_repeat::resolve(args).problem;
}
