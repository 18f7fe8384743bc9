#include "ops/attention/rotary.hpp"

#include <cstring>

#include "base/elements.hpp"
#include "ops/attention/cuda/entries.hpp"
#include "ops/attention/kernels.hpp"
#include "ops/attention/rows.hpp"

namespace tilery::ops::attention {
namespace {

void check_rotary(const Checks& checks, const RotaryArgs& args) {
  const TensorView& x = args.x;
  checks.float_dtype("each of q and k", x.dtype);
  checks.rank("each of q and k", x, 4, "[batch, length, heads, size]");
  checks.dense("each of q and k", x, 3);
  checks.rank("rotary_cos", args.cos, 2, "[positions, pairs]");
  for (const auto& [name, table] : {std::pair{"rotary_cos", args.cos}, {"rotary_sin", args.sin}}) {
    checks.exactly(name, table, x.dtype, args.cos.shape);
    checks.dense(name, table, 1);
  }
  checks.require(2 * args.cos.shape[1] <= x.shape[3], "rotary_cos turns ", 2 * args.cos.shape[1],
                 " elements, but a head has ", x.shape[3]);
  checks.rank("cache_seqlens", args.positions, 1, "[batch]");
  checks.dtype("cache_seqlens", args.positions.dtype, {DType::int32, DType::int64});
  checks.writable("the rotated copy", args.out, {x, args.cos, args.sin, args.positions});
  checks.require(args.positions.shape[0] == x.shape[0], "there are ", x.shape[0],
                 " requests, but cache_seqlens has ", args.positions.shape[0]);
  if (x.device != kOnHost) return;
  const int64_t tokens = args.advance ? x.shape[1] : 1;
  for (int64_t request = 0; request < x.shape[0]; ++request) {
    const int64_t first = integer_at(args.positions, request);
    checks.require(first >= 0 && first <= args.cos.shape[0] - tokens, "rotary_cos has ",
                   args.cos.shape[0], " positions, but a request needs ", tokens, " from ", first,
                   " on");
  }
}

}  // namespace

void rotate(const Checks& checks, const RotaryArgs& args, void* stream) {
  check_rotary(checks, args);
  if (args.x.device != kOnHost) {
    return cuda::rotate(gpu::OpenQueue(checks, args.x.device, stream), args);
  }
  const Dims& shape = args.x.shape;
  const int64_t bytes = size_of(args.x.dtype);
  const auto angles = [&](const TensorView& table, int64_t position) {
    return static_cast<const std::byte*>(table.data) + offset_of(table, position) * bytes;
  };
  const RowEntries& kernels = row_entries(checks);
  for (int64_t request = 0; request < shape[0]; ++request) {
    const Rows from = Rows(args.x, false).from(request);
    const Rows to = Rows(args.out, false).from(request);
    for (int64_t token = 0; token < shape[1]; ++token) {
      const int64_t position = integer_at(args.positions, request) + (args.advance ? token : 0);
      for (int64_t head = 0; head < shape[2]; ++head) {
        std::memcpy(to.at<void>(token, head), from.at<void>(token, head), shape[3] * bytes);
        kernels.rotate(args.x.dtype, from.at<void>(token, head), angles(args.cos, position),
                       angles(args.sin, position), args.cos.shape[1], args.interleaved,
                       to.at<void>(token, head));
      }
    }
  }
}

}  // namespace tilery::ops::attention
