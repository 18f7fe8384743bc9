#include "ops/feeds_repeat/reference.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::feeds_repeat {

ReplayResult replay(const FeedsRepeatProblem& problem,
                    const std::optional<std::vector<int64_t>>& repeats, const Tiling& tiling) {
  Replay replay(tiling, 0);
  // Copies are bit for bit, so integers of the same size stand for any dtype.
  const int64_t size = size_of(problem.dtype);
  const DType dtype = size == 1 ? DType::int8 : size == 2 ? DType::int16 : DType::int32;
  const MutableTensorView expected =
      replay.zeros(dtype, {problem.output_size, problem.row_elements});
  const MutableTensorView even = replay.zeros(DType::int64, {problem.rows});
  FeedsRepeatArgs args{
      replay.integers(dtype, {problem.rows, problem.row_elements}, 1, 127),
      repeats ? TensorView(repeats->data(), DType::int64, {std::ssize(*repeats)}) : even,
      problem.output_size, expected};
  const MutableTensorView out = replay.like(expected);
  replay.count_bytes(saturating_product(problem.rows, sizeof(int64_t)));  // The reference's sums.
  replay.fill();
  for (int64_t row = 0; row < problem.rows; ++row) {
    static_cast<int64_t*>(even.data)[row] =
        even_share(problem.output_size, problem.rows, row).size();
  }
  reference(args);

  Replay::poison(out, expected);
  args.out = out;
  const Reference plain(args);
  replay.for_each_tile(
      [&](int64_t, const Box& box) { plain.write(along(box, kRow), along(box, kElement)); });
  replay.compare("out", args.out, expected);
  return replay.result();
}

}  // namespace tilery::ops::feeds_repeat
