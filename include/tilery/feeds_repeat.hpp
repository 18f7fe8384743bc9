// Each row repeated its own number of times, then zero rows. See docs/feeds_repeat.md.
#pragma once

#include "tilery/context.hpp"
#include "tilery/plan.hpp"
#include "tilery/tensor.hpp"

namespace tilery {

struct FeedsRepeatProblem {
  int64_t rows = 0;
  int64_t row_elements = 0;
  int64_t output_size = 0;
  DType dtype = DType::float32;
};

struct FeedsRepeatArgs {
  TensorView feeds;    // [rows, ...], of any dtype. Each row is dense.
  TensorView repeats;  // int32 or int64 [rows]: none negative, adding up to output_size at most.
  int64_t output_size = 0;
  MutableTensorView out;  // [output_size, ...], dense.
};

TILERY_API FeedsRepeatProblem problem_of(const FeedsRepeatArgs& args);
TILERY_API Plan plan_feeds_repeat(const FeedsRepeatProblem& problem,
                                  const Target& target = host_target());
TILERY_API void run(const Plan& plan, const FeedsRepeatArgs& args, const Context& context);
TILERY_API void feeds_repeat(const FeedsRepeatArgs& args);

// The gradient: the sum of each row's copies, in a fixed order. 16-bit floats add in float32.
struct FeedsRepeatGradArgs {
  TensorView
      grad_out;  // [output_size, ...] of float16, bfloat16, float32 or float64. Rows are dense.
  TensorView repeats;
  MutableTensorView grad_feeds;  // [rows, ...], dense.
};

TILERY_API FeedsRepeatProblem problem_of(const FeedsRepeatGradArgs& args);
TILERY_API Plan plan_feeds_repeat_grad(const FeedsRepeatProblem& problem,
                                       const Target& target = host_target());
TILERY_API void run(const Plan& plan, const FeedsRepeatGradArgs& args, const Context& context);
TILERY_API void feeds_repeat_grad(const FeedsRepeatGradArgs& args);

}  // namespace tilery
