// Turns a plan's tiles into jobs for the CPU kernels.
#include <cmath>
#include <cstring>
#include <numbers>
#include <utility>

#include "base/elements.hpp"
#include "ops/attention/cuda/entries.hpp"
#include "ops/attention/plan.hpp"
#include "ops/run.hpp"
#include "plan/execution.hpp"

namespace tilery::ops::attention {
namespace {

class Driver {
 public:
  Driver(const AttentionPlan& plan, const Checked& call, const Execution& execution)
      : plan_(plan), args_(call.args()), call_(call), execution_(execution) {}

  void run() const {
    const CpuKernel* last = nullptr;
    for (const Tile& tile : plan_.tiling.tiles) {
      if (std::exchange(last, &kernel_of(tile)) != &kernel_of(tile)) admit(*last, kChecks);
    }
    for (int64_t request = 0; request < call_.batch(); ++request) clear_blind_rows(request);
    execution_.for_each_tile([&](int64_t tile, std::byte* scratch) {
      const CpuKernel& kernel = kernel_of(plan_.tiling.tiles[tile]);
      kernel.method.in(kernel.find_entries())(job_for_tile(tile), scratch);
    });
    execution_.workers().parallel_for(std::ssize(plan_.merges), [&](int64_t merge, int worker) {
      auto* folded = reinterpret_cast<float*>(execution_.scratch(worker) + plan_.scratch.folded);
      merge_rows(plan_.merges[merge], folded);
    });
    execution_.workers().parallel_for(std::ssize(plan_.gathered),
                                      [&](int64_t query, int) { merge_prefix(query); });
  }

 private:
  const CpuKernel& kernel_of(const Tile& tile) const {
    const CpuKernels& kernels = plan_.requests[tile.box.begin[kRequest]].kernels;
    return *(args_.k.dtype == DType::int8 ? kernels.for_int8 : kernels.for_floats);
  }

  const Region& region_of(int64_t request) const { return plan_.tiling.space.regions[request]; }

  // Those that see any key. The others belong to no tile.
  Range seeing_queries(int64_t request) const {
    const Region& region = region_of(request);
    const Box seeing = shrink_to_band(region.box, region.band.value_or(Band{}));
    return is_empty(seeing, kRank) ? Range{} : along(seeing, kQuery);
  }

  Job job_for_request(int64_t request) const {
    const RequestLayout& layout = plan_.requests[request];
    const bool packed = args_.q.rank() == 3;
    const auto key_rows = [&](const TensorView& tensor) {
      if (args_.k.rank() == 3) return Rows(tensor, true).from(layout.first_key_row);
      return Rows(tensor, false).from(args_.page_table ? 0 : request);
    };
    const int64_t diagonal =
        call_.scores().reach.diagonal(call_.q_len(request), call_.kv_len(request));
    Job job{
        .dtype = args_.q.dtype,
        .cache_dtype = args_.k.dtype,
        .head_dim = args_.q.shape.back(),
        .value_dim = args_.v.shape.back(),
        .q_heads = call_.q_heads(),
        .group = call_.q_heads() / call_.kv_heads(),
        .scores = call_.scores(),
        .q = {args_.q, packed},
        .out = {args_.out, packed},
        .packed_queries = packed,
        .first_query = {request, layout.first_query_row, 0, diagonal},
        .k = key_rows(args_.k),
        .v = key_rows(args_.v),
        .layout = &plan_.scratch,
    };
    if (args_.lse) job.lse = {*args_.lse, packed};
    if (call_.k_scale() && call_.v_scale()) {
      job.k_scale = key_rows(*call_.k_scale());
      job.v_scale = key_rows(*call_.v_scale());
    }
    if (args_.page_table) {
      job.pages = Rows(*args_.page_table, false).from(request);
      job.wide_pages = args_.page_table->dtype == DType::int64;
      job.page_size = args_.k.shape[1];
    }
    return job;
  }

  Job job_for_tile(int64_t tile) const {
    const Box& box = plan_.tiling.tiles[tile].box;
    const int64_t request = box.begin[kRequest];
    const RequestLayout& layout = plan_.requests[request];
    const bool is_prefix = request == call_.batch();
    Job job = job_for_request(is_prefix ? plan_.gathered.front().request : request);
    if (is_prefix) {
      job.gathered = plan_.gathered.data();
      job.kept = state_in(plan_.prefix_states, 0, 0);
    } else if (layout.first_gathered >= 0) {
      job.kept = state_in(plan_.own_states, layout.first_gathered, 0);
    }
    // In two's complement, this rounds down also where the origin lies past the tile's start.
    const int64_t origin = layout.chunks.origin;
    const int64_t base = origin + ((box.begin[kKey] - origin) & -kMaxPrefillKeys);
    const Band band = region_of(request).band.value_or(Band{});
    job.key_base = base;
    job.kv_heads = {box.begin[kHead] / job.group, box.end[kHead] / job.group};
    job.queries = along(box, kQuery);
    job.keys = {box.begin[kKey] - base, box.end[kKey] - base};
    job.low = band.low - base;
    job.high = band.high - base;
    job.chunks = layout.chunks;
    job.chunks.origin -= base;
    if (plan_.partial_states[tile] >= 0) {
      job.partial = execution_.common<float>(plan_.partial_states[tile]);
    }
    return job;
  }

  float* state_in(int64_t states, int64_t gathered, int64_t head) const {
    return execution_.common<float>(states) +
           (gathered * call_.q_heads() + head) * row_stride(args_.v.shape.back());
  }

  void clear_blind_rows(int64_t request) const {
    const Range covered = seeing_queries(request);
    const int64_t rows = args_.q.rank() == 4 ? args_.q.shape[1] : call_.q_len(request);
    if (covered.size() == rows) return;
    const Job job = job_for_request(request);
    for (const Range blind : {Range{0, covered.begin}, Range{covered.end, rows}}) {
      for (int64_t query = blind.begin; query < blind.end; ++query) {
        for (int64_t head = 0; head < call_.q_heads(); ++head) {
          std::memset(job.row_in<std::byte>(job.out, query, head), 0,
                      job.value_dim * size_of(job.dtype));
          if (!args_.lse) continue;
          const bool sunk = args_.sinks && query < call_.q_len(request);
          *job.row_in<float>(job.lse, query, head) =
              sunk ? static_cast<float>(element_at(*args_.sinks, head)) : -INFINITY;
        }
      }
    }
  }

  void merge_rows(Range tiles, float* folded) const {
    const Entries& kernels = kernel_of(plan_.tiling.tiles[tiles.begin]).find_entries();
    const Job first = job_for_tile(tiles.begin);
    const Range heads = along(plan_.tiling.tiles[tiles.begin].box, kHead);
    // Later keys are seen by later queries, so the first tile and the last bound them all.
    const int64_t end_query = plan_.tiling.tiles[tiles.end - 1].box.end[kQuery];
    for (int64_t query = first.queries.begin; query < end_query; ++query) {
      for (int64_t head = heads.begin; head < heads.end; ++head) {
        std::memset(folded, 0, row_stride(first.value_dim) * sizeof(float));
        for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
          const Job part = job_for_tile(tile);
          if (!part.queries.contains(query)) continue;
          const Range chunks = part.chunks.chunks_of(part.keys);
          for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
            kernels.fold(folded, part.partial_state(chunk, query, head), part.value_dim);
          }
        }
        kernels.finish(first, folded, query, head);
      }
    }
  }

  void merge_prefix(int64_t gathered) const {
    const Entries& kernels = kernel_of(plan_.tiling.tiles.back()).find_entries();
    const Query& query = plan_.gathered[gathered];
    const Job job = job_for_request(query.request);
    const bool has_own_keys = seeing_queries(query.request).contains(query.index);
    for (int64_t head = 0; head < job.q_heads; ++head) {
      float* state = state_in(plan_.prefix_states, gathered, head);
      if (has_own_keys)
        kernels.fold(state, state_in(plan_.own_states, gathered, head), job.value_dim);
      kernels.finish(job, state, query.index, head);
    }
  }

  const AttentionPlan& plan_;
  const AttentionArgs& args_;
  const Checked& call_;
  const Execution& execution_;
};

float term_in_log2(const HeadTerms& terms, int64_t request, int64_t head) {
  const double term = read_element({terms.data, terms.dtype, {}}, terms.index(request, head));
  return static_cast<float>(term * std::numbers::log2e);
}

}  // namespace

float Job::slope(int64_t query, int64_t head) const {
  return scores.slopes ? term_in_log2(scores.slopes, source_of(query).request, head) : 0;
}

float Job::sink(int64_t head) const {
  return scores.sinks ? term_in_log2(scores.sinks, 0, head) : -INFINITY;
}

void Checked::run(const Plan& plan, const Context& context) const {
  const auto& state = state_of<AttentionPlan>(plan, kChecks);
  check_planned(state.problem);
  check_outputs();
  if (device() != kOnHost) {
    // A plan's last kernel is the general one.
    const std::span<const Kernel* const> all = state.kernels;
    const bool on_tensor_cores = all.size() > 1 && suits_tensor_cores(args_);
    const auto taken = on_tensor_cores ? all.first(all.size() - 1) : all.last(1);
    return cuda::attend(gpu::Execution(plan, device(), context, taken), state.gpu, *this,
                        on_tensor_cores);
  }
  check_page_table();
  Driver(state, *this, Execution(plan, context)).run();
}

}  // namespace tilery::ops::attention

void tilery::run(const Plan& plan, const AttentionArgs& args, const Context& context) {
  AttentionArgs whole = args;
  ops::attention::fill_in(whole, plan);
  ops::attention::resolve(whole).run(plan, context);
}

void tilery::attention(const AttentionArgs& args) { plan_and_run(ops::attention::resolve(args)); }
