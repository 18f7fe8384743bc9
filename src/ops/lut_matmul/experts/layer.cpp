// lut_moe. One tile makes all of a token's sum for some columns, and adds its experts by ascending
// id. So no core waits for another's part, and the order owes nothing to the batch or the threads.
#include <cstring>
#include <numeric>

#include "base/elements.hpp"
#include "ops/lut_matmul/experts/plan.hpp"
#include "ops/run.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::lut_matmul::experts {
namespace {

class Layer {
 public:
  Layer(const CheckedMoe& call, const MoePlan& plan, const Execution& execution)
      : call_(call), plan_(plan), execution_(execution) {}

  void run_pass(Range tokens) const {
    const Workers& workers = execution_.workers();
    sort_slots(tokens);
    const int64_t slots = starts_.back();
    gate_.round(workers, args_.x, tokens, x_for_gate_);
    if (!rounds_once_) up_.round(workers, args_.x, tokens, x_for_up_);
    run_stage(kGateAndUp, [&](Range rows, Range columns, std::byte* scratch) {
      gate_and_up(shrink(rows, plan_.pass_tokens * problem_.top_k, slots), columns, scratch);
    });
    const TensorView activated(activated_, DType::float32, {slots, problem_.intermediate},
                               {activated_stride_, 1});
    down_.round(workers, activated, {0, slots}, for_down_);
    run_stage(kDown, [&](Range rows, Range columns, std::byte* scratch) {
      const Range own = shrink(rows, plan_.pass_tokens, tokens.size());
      add_up(own, columns, scratch);
      write_out(tokens.begin, own, columns);
    });
  }

 private:
  // By expert, and then by token. Tokens are counted from the pass's first.
  void sort_slots(Range tokens) const {
    const int64_t top_k = problem_.top_k;
    auto* choices = execution_.common<int32_t>(plan_.choices);
    // An expert's count goes two places on. Its start is then one place on, and filling its slots
    // turns that into the next expert's start.
    const std::span places(starts_.data(), starts_.size() + 1);
    std::ranges::fill(places, 0);
    for (int64_t token = 0; token < tokens.size(); ++token) {
      for (int64_t choice = 0; choice < top_k; ++choice) {
        const int64_t expert = expert_at(call_, tokens.begin + token, choice);
        choices[token * top_k + choice] = static_cast<int32_t>(expert);
        if (expert >= 0) ++places[expert + 2];
      }
    }
    std::partial_sum(places.begin(), places.end(), places.begin());
    for (int64_t token = 0; token < tokens.size(); ++token) {
      for (int64_t choice = 0; choice < top_k; ++choice) {
        const int64_t expert = choices[token * top_k + choice];
        if (expert < 0) continue;
        const int64_t slot = places[expert + 1]++;
        slot_tokens_[slot] = static_cast<int32_t>(token);
        slot_weights_[slot] =
            static_cast<float>(element_at(args_.topk_weights, tokens.begin + token, choice));
      }
    }
  }

  void run_stage(Stage stage, FunctionRef<void(Range, Range, std::byte*)> body) const {
    execution_.for_each_tile([&](int64_t tile, std::byte* scratch) {
      const Box& box = plan_.tiling.tiles[tile].box;
      if (box.begin[kStage] == stage) body(along(box, kRow), along(box, kColumn), scratch);
    });
  }

  // Even blocks, of whole register tiles but for the last.
  void for_each_block(Range slots, FunctionRef<void(Range)> visit) const {
    if (slots.empty()) return;
    const int64_t even = ceil_div(slots.size(), ceil_div(slots.size(), plan_.row_block));
    const int64_t step = lesser(round_up(even, kRowGranule), plan_.row_block);
    for (int64_t first = slots.begin; first < slots.end; first += step)
      visit(slots.intersect({first, first + step}));
  }

  // Cuts `columns` so that their results fit the scratch, and calls visit(part, where to put them).
  void for_each_part(int64_t rows, Range columns, std::byte* scratch,
                     FunctionRef<void(Range, const Destination&)> visit) const {
    const int64_t step = greater(round_down(kResultsInBlock / rows, kTileColumns), kTileColumns);
    for (int64_t first = columns.begin; first < columns.end; first += step) {
      const Range part = columns.intersect({first, first + step});
      visit(part, {scratch + plan_.results, part.size()});
    }
  }

  static const float* result_at(const Destination& results, int64_t row, int64_t column) {
    return static_cast<const float*>(results.data) + row * results.stride + column;
  }

  // Copying costs little beside the products, and keeps no more than one block for each core.
  void gather(const Product& product, const std::byte* rounded, Range slots, std::byte* to) const {
    const int64_t bytes = product.row_bytes();
    for (int64_t row = 0; row < slots.size(); ++row)
      std::memcpy(to + row * bytes, rounded + slot_tokens_[slots.begin + row] * bytes, bytes);
    product.write_spare_row(to, slots.size());
  }

  void gate_and_up(Range slots, Range columns, std::byte* scratch) const {
    for_each_expert(starts_, slots, [&](int64_t expert, Range own) {
      for_each_block(own, [&](Range block) { activate_block(expert, block, columns, scratch); });
    });
  }

  void activate_block(int64_t expert, Range slots, Range columns, std::byte* scratch) const {
    std::byte* gate_rows = scratch + plan_.gate_rows;
    std::byte* up_rows = rounds_once_ ? gate_rows : scratch + plan_.up_rows;
    gather(gate_, x_for_gate_, slots, gate_rows);
    if (!rounds_once_) gather(up_, x_for_up_, slots, up_rows);
    float* gates = activated_ + slots.begin * activated_stride_;
    std::byte* for_kernels = scratch + plan_.for_kernels;
    for_each_part(slots.size(), columns, scratch, [&](Range part, const Destination& ups) {
      gate_.multiply(expert, gate_rows, slots.size(), part, {gates, activated_stride_},
                     for_kernels);
      up_.multiply(expert, up_rows, slots.size(), part, ups, for_kernels);
      for (int64_t row = 0; row < slots.size(); ++row) {
        rows_.activate(args_.activation, args_.limit, gates + row * activated_stride_ + part.begin,
                       result_at(ups, row, part.begin), part.size());
      }
    });
  }

  void add_up(Range tokens, Range columns, std::byte* scratch) const {
    for (int64_t token = tokens.begin; token < tokens.end; ++token)
      std::fill_n(sums_ + token * sums_stride_ + columns.begin, columns.size(), 0.0F);
    for_each_expert(starts_, {0, starts_.back()}, [&](int64_t expert, Range slots) {
      const auto first_slot_from = [&](int64_t token) {
        return std::lower_bound(slot_tokens_ + slots.begin, slot_tokens_ + slots.end, token) -
               slot_tokens_;
      };
      for_each_block({first_slot_from(tokens.begin), first_slot_from(tokens.end)},
                     [&](Range block) { add_block(expert, block, columns, scratch); });
    });
  }

  void add_block(int64_t expert, Range slots, Range columns, std::byte* scratch) const {
    for_each_part(slots.size(), columns, scratch, [&](Range part, const Destination& results) {
      down_.multiply(expert, for_down_ + slots.begin * down_.row_bytes(), slots.size(), part,
                     results, scratch + plan_.for_kernels);
      for (int64_t slot = slots.begin; slot < slots.end; ++slot) {
        rows_.add(sums_ + slot_tokens_[slot] * sums_stride_ + part.begin,
                  result_at(results, slot - slots.begin, part.begin), slot_weights_[slot],
                  part.size());
      }
    });
  }

  void write_out(int64_t first_token, Range tokens, Range columns) const {
    const MutableTensorView& out = args_.out;
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      rows_.write(out.dtype,
                  row_start(out, first_token + token) + columns.begin * size_of(out.dtype),
                  sums_ + token * sums_stride_ + columns.begin, columns.size());
    }
  }

  const CheckedMoe& call_;
  const MoePlan& plan_;
  const Execution& execution_;
  const LutMoeArgs& args_ = call_.args;
  const LutMoeProblem& problem_ = call_.problem;
  const Product gate_{kMoeChecks, plan_.gate, args_.gate, args_.gate_bias};
  const Product up_{kMoeChecks, plan_.up, args_.up, args_.up_bias};
  const Product down_{kMoeChecks, plan_.down, args_.down, args_.down_bias};
  const RowEntries& rows_ = plan_.row_kernel->entries(kMoeChecks);
  const bool rounds_once_ = gate_.rounds_as(up_);

  const std::span<int32_t> starts_{execution_.common<int32_t>(plan_.starts),
                                   static_cast<size_t>(problem_.experts + 1)};
  int32_t* const slot_tokens_ = execution_.common<int32_t>(plan_.slot_tokens);
  float* const slot_weights_ = execution_.common<float>(plan_.slot_weights);
  std::byte* const x_for_gate_ = execution_.common<std::byte>(plan_.x_for_gate);
  std::byte* const x_for_up_ = execution_.common<std::byte>(plan_.x_for_up);
  float* const activated_ = execution_.common<float>(plan_.activated);
  std::byte* const for_down_ = execution_.common<std::byte>(plan_.for_down);
  float* const sums_ = execution_.common<float>(plan_.sums);
  const int64_t activated_stride_ = float_stride(problem_.intermediate);
  const int64_t sums_stride_ = float_stride(problem_.hidden);
};

}  // namespace

void CheckedMoe::run(const Plan& plan, const Context& context) const {
  const auto& state = state_of<MoePlan>(plan, kMoeChecks);
  check_against(*this, state.problem);
  const Execution execution(plan, context);
  // A bad id in a later pass must not leave the earlier ones written.
  for (int64_t entry = 0; entry < problem.tokens * problem.top_k; ++entry)
    expert_at(*this, entry / problem.top_k, entry % problem.top_k);
  if (problem.hidden == 0) return;

  const Layer layer(*this, state, execution);
  for (int64_t first = 0; first < problem.tokens; first += state.pass_tokens)
    layer.run_pass({first, lesser(first + state.pass_tokens, problem.tokens)});
}

}  // namespace tilery::ops::lut_matmul::experts

void tilery::run(const Plan& plan, const LutMoeArgs& args, const Context& context) {
  ops::lut_matmul::experts::resolve(args).run(plan, context);
}

void tilery::lut_moe(const LutMoeArgs& args) {
  plan_and_run(ops::lut_matmul::experts::resolve(args));
}
