// permute, combine and its gradient. All go token by token, so that a token's row is read, or
// written, once.
#include "ops/dispatch_layout/move.hpp"

#include <cstring>

#include "base/elements.hpp"
#include "base/memory.hpp"
#include "base/parallel.hpp"
#include "ops/dispatch_layout/cuda/entries.hpp"
#include "ops/dispatch_layout/kernels.hpp"
#include "target/cpu.hpp"

namespace tilery {
namespace {

using namespace ops::dispatch_layout;

// Checks that each names one of `rows`, or none. Returns how many name one.
int64_t check_slot_values(const Checks& checks, const TensorView& slots, int64_t rows) {
  const auto* first = static_cast<const int32_t*>(slots.data);
  int64_t live = 0;
  for (int64_t entry = 0, count = element_count(slots.shape); entry < count; ++entry) {
    if (first[entry] < -1 || first[entry] >= rows) {
      checks.fail("slots[", entry / slots.shape[1], "][", entry % slots.shape[1], "] is ",
                  first[entry], ", but there are ", rows, " rows (valid: 0 to ", rows - 1,
                  ", or -1 for none)");
    }
    live += first[entry] >= 0 ? 1 : 0;
  }
  return live;
}

// Then every row is written exactly once.
void check_inverse(const Checks& checks, const TensorView& slots, const TensorView& sources) {
  const auto* slot_of = static_cast<const int32_t*>(slots.data);
  const auto* source_of = static_cast<const int32_t*>(sources.data);
  const int64_t entries = element_count(slots.shape);
  int64_t unmatched = check_slot_values(checks, slots, sources.shape[0]);
  for (int64_t row = 0; row < sources.shape[0]; ++row) {
    const int64_t entry = source_of[row];
    if (entry == -1) continue;
    checks.require(entry >= 0 && entry < entries && slot_of[entry] == row, "sources[", row, "] is ",
                   entry, ", but that entry of slots does not name row ", row);
    --unmatched;
  }
  checks.require(unmatched == 0, "slots names ", unmatched, " rows more than sources does");
}

// Calls body(rows, worker) on runs of rows, each worth waking a thread for.
void for_each_run(const Workers& workers, int64_t rows, int64_t row_bytes,
                  FunctionRef<void(Range, int)> body) {
  const int64_t run = ceil_div(1 << 18, greater(row_bytes, 1));
  workers.parallel_for(ceil_div(rows, run), [&](int64_t task, int worker) {
    body({task * run, lesser((task + 1) * run, rows)}, worker);
  });
}

void check_rows(const Checks& checks, std::string_view name, const TensorView& rows,
                const TensorView& slots) {
  checks.rank(name, rows, std::max(rows.rank(), 1), "[rows, ...]");
  checks.dense(name, rows, 1);
  checks.rank("slots", slots, 2, "[tokens, width]");
  checks.dtype("slots", slots.dtype, {DType::int32});
  checks.dense("slots", slots);
}

// The shape of the rows that each token's row is sent to.
Dims slotted_shape(const Checks& checks, std::string_view name, const TensorView& tokens,
                   const TensorView& slots, const TensorView& sources) {
  check_rows(checks, name, tokens, slots);
  checks.require(tokens.shape[0] == slots.shape[0], name, " has ", tokens.shape[0],
                 " rows, but slots is for ", slots.shape[0], " tokens");
  checks.rank("sources", sources, 1, "[rows]");
  checks.dtype("sources", sources.dtype, {DType::int32});
  checks.dense("sources", sources);
  return with_rows(tokens.shape, sources.shape[0]);
}

void check_weights(const Checks& checks, std::string_view name, const TensorView& weights,
                   const TensorView& slots) {
  checks.float_dtype(name, weights.dtype);
  checks.exactly(name, weights, weights.dtype, slots.shape);
}

void zero_padding(const TensorView& sources, const MutableTensorView& rows) {
  const int64_t bytes = row_elements_of(rows) * size_of(rows.dtype);
  for (int64_t row = 0; row < sources.shape[0] && bytes > 0; ++row) {
    if (static_cast<const int32_t*>(sources.data)[row] < 0)
      std::memset(row_start(rows, row), 0, bytes);
  }
}

void check_gradients(const CombineGradArgs& args) {
  const Checks& checks = kCombineGradChecks;
  const Dims shape = grad_rows_shape(args);
  const auto check_slotted = [&](std::string_view name, const TensorView& rows) {
    checks.exactly(name, rows, args.grad_out.dtype, shape);
    checks.dense(name, rows, 1);
  };
  if (args.weights) check_weights(checks, "weights", *args.weights, args.slots);
  if (args.rows) check_slotted("rows", *args.rows);
  if (args.grad_rows) {
    checks.require(args.weights.has_value(), "grad_rows needs the weights");
    check_slotted("grad_rows", *args.grad_rows);
    checks.writable("grad_rows", *args.grad_rows,
                    {args.grad_out, args.slots, args.sources, args.weights, args.rows});
  }
  if (args.grad_weights) {
    checks.require(args.rows.has_value(), "grad_weights needs the rows");
    check_weights(checks, "grad_weights", *args.grad_weights, args.slots);
    checks.dense("grad_weights", *args.grad_weights);
    checks.writable(
        "grad_weights", *args.grad_weights,
        {args.grad_out, args.slots, args.sources, args.weights, args.rows, args.grad_rows});
  }
}

}  // namespace

Dims ops::dispatch_layout::out_shape(const PermuteArgs& args) {
  return slotted_shape(kPermuteChecks, "x", args.x, args.slots, args.sources);
}

Dims ops::dispatch_layout::grad_rows_shape(const CombineGradArgs& args) {
  kCombineGradChecks.float_dtype("grad_out", args.grad_out.dtype);
  return slotted_shape(kCombineGradChecks, "grad_out", args.grad_out, args.slots, args.sources);
}

Dims ops::dispatch_layout::out_shape(const CombineArgs& args) {
  check_rows(kCombineChecks, "rows", args.rows, args.slots);
  kCombineChecks.float_dtype("rows", args.rows.dtype);
  return with_rows(args.rows.shape, args.slots.shape[0]);
}

void permute(const PermuteArgs& args, const Context& context) {
  kPermuteChecks.exactly("out", args.out, args.x.dtype, out_shape(args));
  kPermuteChecks.dense("out", args.out, 1);
  kPermuteChecks.writable("out", args.out, {args.x, args.slots, args.sources});
  if (args.out.device != kOnHost) {
    return cuda::permute(gpu::OpenQueue(kPermuteChecks, args.out.device, context.stream), args);
  }
  check_inverse(kPermuteChecks, args.slots, args.sources);

  const int64_t element = size_of(args.x.dtype);
  const int64_t bytes = row_elements_of(args.x) * element;
  const int64_t width = args.slots.shape[1];
  if (bytes == 0) return;
  const bool streaming = should_stream(args.out.shape[0] * bytes, host_target());
  const Workers workers(context.executor, kMaxThreads);
  const MoveEntries& kernels = move_entries(kPermuteChecks);
  for_each_run(workers, args.x.shape[0], bytes * width, [&](Range tokens, int) {
    kernels.scatter({.from = row_start(args.x, 0),
                     .from_stride = args.x.strides[0] * element,
                     .to = row_start(args.out, 0),
                     .to_stride = args.out.strides[0] * element,
                     .bytes = bytes,
                     .slots = static_cast<const int32_t*>(args.slots.data),
                     .width = width,
                     .streaming = streaming},
                    tokens);
  });
  zero_padding(args.sources, args.out);
}

void combine(const CombineArgs& args, const Context& context) {
  const Checks& checks = kCombineChecks;
  checks.exactly("out", args.out, args.rows.dtype, out_shape(args));
  checks.dense("out", args.out, 1);
  if (args.weights) check_weights(checks, "weights", *args.weights, args.slots);
  checks.writable("out", args.out, {args.rows, args.slots, args.weights});
  if (args.out.device != kOnHost) {
    return cuda::combine(gpu::OpenQueue(checks, args.out.device, context.stream), args);
  }
  check_slot_values(checks, args.slots, args.rows.shape[0]);

  const int64_t element = size_of(args.rows.dtype);
  const int64_t size = row_elements_of(args.rows);
  const int64_t width = args.slots.shape[1];
  if (size == 0) return;
  const Workers workers(context.executor, args.out.shape[0]);
  const int64_t room = round_up(width, kLineBytes);
  ThreadWorkspace workspace;
  Term* all_terms = std::get<0>(workspace.carve<Term>({workers.count() * room}));
  const MoveEntries& kernels = move_entries(checks);
  for_each_run(
      workers, args.out.shape[0], size * element * (width + 1), [&](Range tokens, int worker) {
        Term* terms = all_terms + worker * room;
        for (int64_t token = tokens.begin; token < tokens.end; ++token) {
          const int32_t* slots = static_cast<const int32_t*>(args.slots.data) + token * width;
          int64_t count = 0;
          for (int64_t i = 0; i < width; ++i) {
            if (slots[i] < 0) continue;
            terms[count++] = {
                row_start(args.rows, slots[i]),
                args.weights ? static_cast<float>(element_at(*args.weights, token, i)) : 1};
          }
          kernels.add_up(args.rows.dtype, terms, count, size, row_start(args.out, token));
        }
      });
}

void combine_grad(const CombineGradArgs& args, const Context& context) {
  const Checks& checks = kCombineGradChecks;
  check_gradients(args);
  if (!args.grad_rows && !args.grad_weights) return;
  if (args.grad_out.device != kOnHost) {
    return cuda::combine_grad(gpu::OpenQueue(checks, args.grad_out.device, context.stream), args);
  }
  check_inverse(checks, args.slots, args.sources);

  const DType dtype = args.grad_out.dtype;
  const int64_t size = row_elements_of(args.grad_out);
  const int64_t width = args.slots.shape[1];
  const MoveEntries& kernels = move_entries(checks);
  const auto differentiate = [&](int64_t token, int64_t i) {
    const int64_t slot = integer_at(args.slots, token, i);
    const std::byte* grad = row_start(args.grad_out, token);
    if (args.grad_weights && args.rows) {
      write_element(*args.grad_weights, token * width + i,
                    slot < 0 ? 0 : kernels.dot(dtype, grad, row_start(*args.rows, slot), size));
    }
    if (args.grad_rows && args.weights && slot >= 0) {
      const Term term{grad, static_cast<float>(element_at(*args.weights, token, i))};
      kernels.add_up(dtype, &term, 1, size, row_start(*args.grad_rows, slot));
    }
  };
  for_each_run(Workers(context.executor, kMaxThreads), args.slots.shape[0],
               size * size_of(dtype) * width, [&](Range tokens, int) {
                 for (int64_t token = tokens.begin; token < tokens.end; ++token) {
                   for (int64_t i = 0; i < width; ++i) differentiate(token, i);
                 }
               });
  if (args.grad_rows) zero_padding(args.sources, *args.grad_rows);
}

}  // namespace tilery
