#include "ops/attention/rotary.hpp"

#include <cstring>

#include "base/elements.hpp"
#include "ops/attention/cuda/entries.hpp"
#include "ops/attention/kernels.hpp"
#include "ops/attention/rows.hpp"

namespace tilery::ops::attention {
namespace {

void check_rotary(const Checks& checks, const RotaryArgs& args, const RotaryTables& tables) {
  const TensorView& x = args.x;
  checks.float_dtype("each of q and k", x.dtype);
  checks.rank("each of q and k", x, 4, "[batch, length, heads, size]");
  checks.dense("each of q and k", x, 3);
  tables.check(checks, x);
  checks.rank("cache_seqlens", args.positions, 1, "[batch]");
  checks.dtype("cache_seqlens", args.positions.dtype, {DType::int32, DType::int64});
  checks.writable("the rotated copy", args.out, {x, args.cos, args.sin, args.positions});
  checks.require(args.positions.shape[0] == x.shape[0], "there are ", x.shape[0],
                 " requests, but cache_seqlens has ", args.positions.shape[0]);
  if (x.device != kOnHost) return;
  const int64_t tokens = args.advance ? x.shape[1] : 1;
  for (int64_t request = 0; request < x.shape[0]; ++request) {
    tables.check_positions(checks, integer_at(args.positions, request), tokens);
  }
}

}  // namespace

void RotaryTables::check(const Checks& checks, const TensorView& rows) const {
  checks.rank("rotary_cos", cos, 2, "[positions, pairs]");
  const bool is_wider = cos.dtype == DType::float32 && rows.device == kOnHost;
  for (const auto& [name, table] : {std::pair{"rotary_cos", cos}, {"rotary_sin", sin}}) {
    checks.exactly(name, table, is_wider ? DType::float32 : rows.dtype, cos.shape);
    checks.dense(name, table, 1);
  }
  checks.require(2 * cos.shape[1] <= rows.shape.back(), "rotary_cos turns ", 2 * cos.shape[1],
                 " elements, but a head has ", rows.shape.back(),
                 "; a table has one column for each pair");
}

void RotaryTables::check_positions(const Checks& checks, int64_t first, int64_t tokens) const {
  checks.require(first >= 0 && first <= cos.shape[0] - tokens, "rotary_cos has ", cos.shape[0],
                 " positions, but a request needs ", tokens, " from ", first, " on");
}

Angles RotaryTables::at(int64_t position) const {
  return {cos.dtype, row_start(cos, position), row_start(sin, position), cos.shape[1], interleaved};
}

void rotate(const Checks& checks, const RotaryArgs& args, void* stream) {
  const RotaryTables tables{args.cos, args.sin, args.interleaved};
  check_rotary(checks, args, tables);
  if (args.x.device != kOnHost) {
    return cuda::rotate(gpu::OpenQueue(checks, args.x.device, stream), args);
  }
  const Dims& shape = args.x.shape;
  const int64_t bytes = size_of(args.x.dtype);
  const RowEntries& kernels = row_entries(checks);
  for (int64_t request = 0; request < shape[0]; ++request) {
    const Rows from = Rows(args.x, false).from(request);
    const Rows to = Rows(args.out, false).from(request);
    for (int64_t token = 0; token < shape[1]; ++token) {
      const int64_t position = integer_at(args.positions, request) + (args.advance ? token : 0);
      for (int64_t head = 0; head < shape[2]; ++head) {
        std::memcpy(to.at<void>(token, head), from.at<void>(token, head), shape[3] * bytes);
        kernels.rotate(args.x.dtype, from.at<void>(token, head), tables.at(position),
                       to.at<void>(token, head));
      }
    }
  }
}

}  // namespace tilery::ops::attention
