// Turns a plan's tiles into jobs for the CPU kernels.
#include <cmath>
#include <cstring>
#include <numbers>

#include "base/elements.hpp"
#include "gpu/plan_and_run.hpp"
#include "ops/attention/cuda/entries.hpp"
#include "ops/attention/plan.hpp"
#include "ops/attention/rows.hpp"
#include "plan/execution.hpp"
#include "simd/dispatch.hpp"

namespace tilery::ops::attention {
namespace {

class Driver {
 public:
  Driver(const AttentionPlan& plan, const AttentionArgs& args, const Inputs& inputs,
         const Execution& execution)
      : plan_(plan), args_(args), inputs_(inputs), execution_(execution) {}

  template <class Kernels>
  void run(Kernels /*build*/) const {
    for (int64_t request = 0; request < inputs_.batch(); ++request) clear_blind_rows(request);
    execution_.for_each_tile(
        [&](int64_t tile, std::byte* scratch) { Kernels::attend(job_for_tile(tile), scratch); });
    execution_.workers().parallel_for(std::ssize(plan_.merges), [&](int64_t merge, int worker) {
      auto* folded = reinterpret_cast<float*>(execution_.scratch(worker) + plan_.scratch.folded);
      merge_rows<Kernels>(plan_.merges[merge], folded);
    });
  }

 private:
  Job job_for_request(int64_t request) const {
    const RequestLayout& layout = plan_.requests[request];
    const Band band = plan_.tiling.space.regions[request].band.value_or(Band{});
    const int q_axis = args_.q.rank() - 3;
    const int kv_axis = args_.k.rank() - 3;
    const int64_t kv_request = args_.page_table ? 0 : request;
    const double scale = inputs_.scale();
    Job job{
        .dtype = args_.q.dtype,
        .cache_dtype = args_.k.dtype,
        .head_dim = args_.q.shape.back(),
        .value_dim = args_.v.shape.back(),
        .group = inputs_.q_heads() / inputs_.kv_heads(),
        .scale = static_cast<float>(args_.softcap ? scale / *args_.softcap
                                                  : scale * std::numbers::log2e),
        .cap = static_cast<float>(args_.softcap.value_or(0) * std::numbers::log2e),
        .q = rows_of(args_.q, q_axis, request, layout.first_query_row),
        .k = rows_of(args_.k, kv_axis, kv_request, layout.first_key_row),
        .v = rows_of(args_.v, kv_axis, kv_request, layout.first_key_row),
        .out = rows_of(args_.out, q_axis, request, layout.first_query_row),
        .slopes = inputs_.slopes() ? &*inputs_.slopes() : nullptr,
        .sinks = args_.sinks ? &*args_.sinks : nullptr,
        .request = request,
        .diagonal = diagonal_of(args_.causal, inputs_.q_len(request), inputs_.kv_len(request)),
        .low = band.low,
        .high = band.high,
        .chunk_keys = layout.chunk_keys,
        .decode_rows = layout.decode_rows,
        .layout = &plan_.scratch,
    };
    if (args_.lse) job.lse = rows_of(*args_.lse, q_axis, request, layout.first_query_row);
    if (inputs_.k_scale() && inputs_.v_scale()) {
      job.k_scale = rows_of(*inputs_.k_scale(), kv_axis, kv_request, layout.first_key_row);
      job.v_scale = rows_of(*inputs_.v_scale(), kv_axis, kv_request, layout.first_key_row);
    }
    if (args_.page_table) {
      job.pages = rows_of(*args_.page_table, 1, request, 0);
      job.wide_pages = args_.page_table->dtype == DType::int64;
      job.page_size = args_.k.shape[1];
    }
    if (args_.mask) {
      const Point& steps = inputs_.mask_strides();
      auto* first = static_cast<std::byte*>(const_cast<void*>(args_.mask->data));
      job.mask = {first + request * steps[kRequest], steps[kQuery], steps[kHead], steps[kKey]};
    }
    return job;
  }

  Job job_for_tile(int64_t tile) const {
    const Box& box = plan_.tiling.tiles[tile].box;
    Job job = job_for_request(box.begin[kRequest]);
    job.kv_heads = {box.begin[kHead] / job.group, box.end[kHead] / job.group};
    job.queries = along(box, kQuery);
    job.keys = along(box, kKey);
    if (plan_.partial_states[tile] >= 0) {
      job.partial = execution_.shared<float>(plan_.partial_states[tile]);
    }
    return job;
  }

  // Padding rows and queries that see no key belong to no tile.
  void clear_blind_rows(int64_t request) const {
    const Region& region = plan_.tiling.space.regions[request];
    const Box seeing = shrink_to_band(region.box, region.band.value_or(Band{}));
    const Range covered = is_empty(seeing, kRank) ? Range{} : along(seeing, kQuery);
    const int64_t rows = args_.q.rank() == 4 ? args_.q.shape[1] : inputs_.q_len(request);
    if (covered.size() == rows) return;
    const Job job = job_for_request(request);
    for (const Range blind : {Range{0, covered.begin}, Range{covered.end, rows}}) {
      for (int64_t query = blind.begin; query < blind.end; ++query) {
        for (int64_t head = 0; head < inputs_.q_heads(); ++head) {
          std::memset(job.out.at<std::byte>(query, head), 0, job.value_dim * size_of(job.dtype));
          if (!args_.lse) continue;
          const bool sunk = args_.sinks && query < inputs_.q_len(request);
          *job.lse.at<float>(query, head) =
              sunk ? static_cast<float>(element_at(*args_.sinks, head)) : -INFINITY;
        }
      }
    }
  }

  template <class Kernels>
  void merge_rows(Range tiles, float* folded) const {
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
          const Range chunks = part.chunks_of(part.keys);
          for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
            Kernels::fold(folded, part.partial_state(chunk, query, head), part.value_dim);
          }
        }
        Kernels::finish(first, folded, query, head);
      }
    }
  }

  const AttentionPlan& plan_;
  const AttentionArgs& args_;
  const Inputs& inputs_;
  const Execution& execution_;
};

}  // namespace

float Job::slope(int64_t head) const {
  if (slopes == nullptr) return 0;
  return static_cast<float>(element_at(*slopes, request, head) * std::numbers::log2e);
}

float Job::sink(int64_t head) const {
  if (sinks == nullptr) return -INFINITY;
  return static_cast<float>(element_at(*sinks, head) * std::numbers::log2e);
}

}  // namespace tilery::ops::attention

void tilery::run(const Plan& plan, const AttentionArgs& args, const Context& context) {
  using namespace ops::attention;
  const auto& state = state_of<AttentionPlan>(plan, kChecks);
  const Inputs inputs(args);
  inputs.check_planned(state.problem);
  inputs.check_outputs();
  if (args.q.device != kOnHost) {
    return cuda::attend(gpu::Execution(plan, args.q.device, context), state.gpu, args, inputs);
  }
  inputs.check_page_table();
  const Execution execution(plan, context);
  with_float_kernels<Kernels>(
      args.q.dtype, [&](auto build) { Driver(state, args, inputs, execution).run(build); });
}

void tilery::attention(const AttentionArgs& args) {
  plan_and_run_on(args.q.device, args, plan_attention);
}
