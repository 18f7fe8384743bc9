#include "base/allow_interrupt.hpp"
#include "base/elements.hpp"
#include "ops/feeds_repeat/grad/plan.hpp"

namespace tilery::ops::feeds_repeat {

ReplayResult replay_grad(const FeedsRepeatProblem& problem, const Tiling& tiling) {
  Replay replay(tiling, 0);
  const MutableTensorView repeats = replay.zeros(DType::int64, {problem.rows});
  const FeedsRepeatGradArgs args{
      replay.integers(DType::float64, {problem.output_size, problem.row_elements}, -2, 2), repeats,
      replay.zeros(DType::float64, {problem.rows, problem.row_elements})};
  const MutableTensorView tiled = replay.like(args.grad_feeds);
  replay.fill();
  const auto copies_of = [&](int64_t row) {
    return even_share(problem.output_size, problem.rows, row);
  };
  for (int64_t row = 0; row < problem.rows; ++row)
    static_cast<int64_t*>(repeats.data)[row] = copies_of(row).size();
  tilery::feeds_repeat_grad(args);

  Replay::poison(tiled, args.grad_feeds);
  replay.for_each_tile([&](int64_t, const Box& box) {
    for (int64_t row = box.begin[kRow]; row < box.end[kRow]; ++row) {
      for (int64_t element = box.begin[kElement]; element < box.end[kElement]; ++element) {
        allow_interrupt();
        double sum = 0;
        for (Range copies = copies_of(row); !copies.empty(); ++copies.begin)
          sum += element_at(args.grad_out, copies.begin, element);
        write_element(tiled, offset_of(tiled, row, element), sum);
      }
    }
  });
  replay.compare("grad_feeds", tiled, args.grad_feeds);
  return replay.result();
}

}  // namespace tilery::ops::feeds_repeat
