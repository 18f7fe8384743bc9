// The product of int8 rows and records, for both lut_matmul and lut_linear.
//
// Weights are the *left* operand of the mma, so that 8 rows of x fill it. They are decoded in
// registers, once for all of a block's rows. K is never cut, so lut_linear adds its spans in
// one order for every M, and a row's bits do not depend on the other rows.
#pragma once

#include "ops/lut_matmul/cuda/entries.hpp"
#include "ops/lut_matmul/cuda/look_up.cuh"
#include "ops/lut_matmul/cuda/results.cuh"
#include "ops/lut_matmul/cuda/scaling.cuh"

namespace tilery::ops::lut_matmul::cuda {

struct Product {
  RecordForm form;
  const std::byte* records = nullptr;
  int record_bytes = 0;
  ScaleReader scale_of;
  const int8_t* x = nullptr;  // In whole chunks.
  int64_t x_stride = 0;
  int64_t x_depth = 0;  // Zeros follow.
  const float* x_scales = nullptr;
  int64_t x_scales_stride = 0;
  int64_t m = 0;
  int64_t n = 0;
  void* out = nullptr;
  int64_t out_stride = 0;
  DType out_dtype = DType::int32;
};

inline Product product_for(const LutWeights& weights, int64_t m, const MutableTensorView& out) {
  const RecordForm form = form_of(weights.packed().codes);
  return {.form = form,
          .records = weights.packed().records.get(),
          .record_bytes = form.record_bytes(),
          .scale_of = {form, weights.scale_dtype()},
          .m = m,
          .n = weights.n(),
          .out = out.data,
          .out_stride = out.rank() == 2 ? out.strides[0] : weights.n(),
          .out_dtype = out.dtype};
}

// kSpans is those in a slab. Total is int32_t, or float for lut_linear.
template <int kShapeIndex, bool kNibbles, int kSpans, class Total>
class BlockProduct {
 public:
  static constexpr bool kScaled = std::is_same_v<Total, float>;
  static constexpr BlockShape kShape = kBlockShapes[kShapeIndex];
  static constexpr int kRows = kShape.rows;
  static constexpr int kPanels = kShape.panels_of_warp;
  static constexpr int kStages = kShape.stages;
  static constexpr int kThreads = kShape.warps * kWarp;
  static constexpr int kColumns = kShape.columns();

  TILERY_DEVICE explicit BlockProduct(const Product& job)
      : job_(job), place_(job.m, kRows, kColumns) {
    // Past the last panel, that one is loaded again. Its second sums are dropped.
    const RecordForm& form = job.form;
    TILERY_UNROLL
    for (int i = 0; i < kPanels; ++i) {
      const int64_t panel =
          lesser(place_.first_column / kPanel + warp_index() * kPanels + i, (job.n - 1) / kPanel);
      next_records_[i] = job.records + panel * form.slabs * job.record_bytes + lane_index() * 16;
    }
  }

  TILERY_DEVICE void multiply() {
    const int slabs = static_cast<int>(job_.form.slabs);
    const int slab_bytes = kRecordsAt + kColumns / kPanel * job_.record_bytes;
    const int stage_bytes = kSlabs * slab_bytes;
    const auto load_stage = [&](int first, int stage) {
      TILERY_UNROLL
      for (int i = 0; i < kSlabs; ++i) {
        if (first + i < slabs) load(first + i, shared_memory() + stage + i * slab_bytes);
      }
      commit_copies();
    };
    prefetch_records(lesser(slabs, (kStages - 1) * kSlabs));
    wait_for_last_kernel();
    TILERY_UNROLL_BY(1)
    for (int stage = 0; stage < kStages - 1; ++stage)
      load_stage(stage * kSlabs, stage * stage_bytes);
    for (int slab = 0, stage = 0, spare = (kStages - 1) * stage_bytes; slab < slabs;
         slab += kSlabs) {
      wait_for_copies<kStages - 2>();
      __syncthreads();
      load_stage(slab + (kStages - 1) * kSlabs, spare);
      if (kSlabs == 1 || slab + kSlabs <= slabs) {
        TILERY_UNROLL
        for (int i = 0; i < kSlabs; ++i) add_slab(shared_memory() + stage + i * slab_bytes);
      } else {
        TILERY_UNROLL_BY(1)
        for (int i = 0; i < slabs - slab; ++i) add_slab(shared_memory() + stage + i * slab_bytes);
      }
      spare = stage;
      stage = stage == (kStages - 1) * stage_bytes ? 0 : stage + stage_bytes;
    }
    let_next_kernel_start();
  }

  // See deal_out_results().
  template <class Write>
  TILERY_DEVICE void write_columns(const Write& write) {
    constexpr int kStride = kShape.result_stride();
    auto* results = reinterpret_cast<Total*>(shared_memory());
    __syncthreads();
    for_each_accumulator([&](int row, int column, Total total) {
      if constexpr (kRows == 1) {
        // dp4a leaves a column's sum spread over four lanes.
        total += __shfl_xor_sync(kAllLanes, total, 1);
        total += __shfl_xor_sync(kAllLanes, total, 2);
        if (row > 0) return;
      }
      results[row * kStride + column] = total;
    });
    deal_out_results<kRows, kColumns, kThreads>(results, kStride, place_, job_.n, write);
  }

 private:
  static constexpr int kChunks = kSlabDepth / 16;
  static constexpr int kTiles = (kRows + 7) / 8;
  static constexpr int kSteps = kSlabGrains / kSpans;  // Of a span, each of one grain.
  static constexpr int kSlabs = kShape.slabs_of_stage(kSpans);
  static constexpr int kSpansAtOnce = kPanels > 1 ? 1 : kSpans;  // More would spill.
  static constexpr int kXScalesAt = kShape.x_bytes();
  static constexpr int kRecordsAt = kXScalesAt + kShape.x_scale_bytes(kSpans);

  // Calls visit(row, column, total), counted within the block. Of each panel and tile of 8 rows,
  // lane 4g + t holds columns 2g and 2g + 1 for rows 2t and 2t + 1.
  template <class Visit>
  TILERY_DEVICE void for_each_accumulator(const Visit& visit) const {
    const int lane = lane_index();
    TILERY_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      const int column = (warp_index() * kPanels + panel) * kPanel + lane / 4 * 2;
      TILERY_UNROLL
      for (int tile = 0; tile < kTiles; ++tile) {
        const int row = tile * 8 + lane % 4 * 2;
        TILERY_UNROLL
        for (int i = 0; i < 4; ++i) visit(row + i % 2, column + i / 2, totals_[panel][tile][i]);
      }
    }
  }

  // Calls visit(panel, half) for the mma of each of the warp's panels with each of two tiles.
  template <class Visit>
  TILERY_DEVICE static void for_each_product(const Visit& visit) {
    TILERY_UNROLL
    for (int i = 0; i < 2 * kPanels; ++i) visit(i / 2, i % 2);
  }

  // Weights do not depend on the kernel before.
  TILERY_DEVICE void prefetch_records(int64_t slabs) const {
    constexpr int kLine = 128;
    const std::byte* first = next_records_[0] - lane_index() * 16;
    TILERY_UNROLL_BY(1)
    for (int at = lane_index() * kLine; at < slabs * job_.record_bytes; at += kWarp * kLine)
      prefetch_to_l2(first + at);
  }

  // Slabs come in order.
  TILERY_DEVICE void load(int slab, std::byte* stage) {
    constexpr int kRowsAtOnce = kThreads / kChunks;
    const int thread = thread_index();
    std::byte* row = stage + thread / kChunks * kSharedRowBytes + thread % kChunks * 16;
    const int64_t depth = int64_t{slab} * kSlabDepth + thread % kChunks * 16;
    int64_t from = (place_.first_row + thread / kChunks) * job_.x_stride + depth;
    const int rows = kScaled || depth < job_.x_depth ? place_.rows - thread / kChunks : 0;
    TILERY_UNROLL
    for (int first = 0; first < kRows; first += kRowsAtOnce, from += kRowsAtOnce * job_.x_stride) {
      if (kRows < kRowsAtOnce && thread / kChunks >= kRows) break;
      copy_async(row + first * kSharedRowBytes, job_.x, from, first < rows);
    }
    if (kScaled && thread < kSpans * kRows / 4) {
      const int64_t span = int64_t{slab} * kSpans + thread * 4 / kRows;
      copy_async(stage + kXScalesAt + thread * 16, job_.x_scales,
                 4 * (span * job_.x_scales_stride + place_.first_row + thread * 4 % kRows),
                 thread * 4 % kRows < place_.rows);
    }

    const int bytes = job_.record_bytes;
    const int left = bytes - lane_index() * 16;
    std::byte* to = stage + kRecordsAt + warp_index() * kPanels * bytes + lane_index() * 16;
    TILERY_UNROLL
    for (int i = 0; i < kPanels; ++i, to += bytes) {
      // A record of 4-bit codes has 1040 to 2304 bytes, and a narrower one 272 to 1792.
      constexpr int kSure = kNibbles ? 1024 : 0;
      constexpr int kMost = (kNibbles ? 1024 : 512) + kSpans * kPanel * (kTableBytes + 4);
      TILERY_UNROLL
      for (int at = 0; at < kMost; at += kWarp * 16) {
        if (at < kSure || at < left) copy_async(to + at, next_records_[i], at, true);
      }
      next_records_[i] += bytes;
    }
  }

  // The nibbles of this lane's two columns.
  TILERY_DEVICE uint64_t codes_of(const std::byte* record, int step) const {
    const auto* pairs = reinterpret_cast<const uint64_t*>(record) + lane_index();
    if constexpr (kNibbles) return pairs[step * kWarp];
    const int bits = job_.form.bits;
    const int bit = 2 * step * bits;
    const uint32_t word =
        reinterpret_cast<const uint32_t*>(pairs + bit / 8 * kWarp)[bit / 4 % 2] >> bit % 4;
    const uint32_t mask = 0x11111111U * ((1U << bits) - 1);
    return (word & mask) | uint64_t{word >> bits & mask} << 32;
  }

  TILERY_DEVICE void add_slab(const std::byte* stage) {
    TILERY_UNROLL_BY(kSpansAtOnce)
    for (int span = 0; span < kSpans; ++span) add_span(stage, span);
  }

  TILERY_DEVICE void add_span(const std::byte* stage, int span) {
    const RecordForm& form = job_.form;
    const int lane = lane_index();
    uint32_t weights[kPanels][kSteps][4];
    float scales[kPanels][2];
    TILERY_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      const std::byte* record =
          stage + kRecordsAt + (warp_index() * kPanels + panel) * job_.record_bytes;
      const auto* tables = reinterpret_cast<const Chunk*>(
          record + (kNibbles ? kPanel * kSlabDepth / 2 : form.code_bytes()) +
          span * form.span_bytes());
      TILERY_UNROLL
      for (int side = 0; side < 2; ++side) {
        const int column = lane / 4 * 2 + side;
        const Chunk table = tables[column & (form.tables - 1)];
        TILERY_UNROLL
        for (int step = 0; step < kSteps; ++step) {
          const auto codes =
              static_cast<uint32_t>(codes_of(record, span * kSteps + step) >> 32 * side);
          look_up<kNibbles>(codes, table, weights[panel][step][side],
                            weights[panel][step][side + 2]);
        }
        if constexpr (kScaled) {
          scales[panel][side] = job_.scale_of(reinterpret_cast<const std::byte*>(tables), side);
        }
      }
    }
    if constexpr (kRows == 1) {
      add_dots(reinterpret_cast<const int32_t*>(stage + span * kSteps * kGrain) + lane % 4,
               weights[0]);
    } else {
      TILERY_UNROLL
      for (int tile = 0; tile < kTiles; tile += 2) {
        // Without this branch, ptxas would put off every tile's floats to the end, and spill.
        if (kScaled && tile > 0 && tile * 8 >= place_.rows) break;
        add_tiles(stage, span, tile, weights, scales);
      }
    }
  }

  TILERY_DEVICE void add_dots(const int32_t* x, const uint32_t (&weights)[kSteps][4]) {
    TILERY_UNROLL
    for (int i = 0; i < kSteps * 4; ++i) {
      int32_t& total = totals_[0][0][i % 2 * 2];
      total = __dp4a(static_cast<int32_t>(weights[i / 4][i % 4]), x[i / 2 * 4], total);
    }
  }

  // Two tiles of 8 rows, which one ldmatrix serves.
  TILERY_DEVICE void add_tiles(const std::byte* stage, int span, int tile,
                               const uint32_t (&weights)[kPanels][kSteps][4],
                               const float (&scales)[kPanels][2]) {
    const int lane = lane_index();
    const std::byte* x =
        stage + (tile * 8 + lane / 16 * 8 + lane % 8) * kSharedRowBytes + lane / 8 % 2 * 16;
    int32_t sums[kPanels][2][4];
    for_each_product([&](int panel, int half) {
      TILERY_UNROLL
      for (int32_t& sum : sums[panel][half]) sum = kIntegerBias;
    });
    TILERY_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      uint32_t rows[4];
      load_matrices(rows, x + (span * kSteps + step) * kGrain);
      for_each_product([&](int panel, int half) {
        if constexpr (kScaled) {
          mma<int8_t>(sums[panel][half], weights[panel][step], rows[2 * half], rows[2 * half + 1]);
        } else {
          mma<int8_t>(totals_[panel][tile + half], weights[panel][step], rows[2 * half],
                      rows[2 * half + 1]);
        }
      });
    }
    if constexpr (kScaled) {
      const RowScales* row_scales =
          reinterpret_cast<const RowScales*>(stage + kXScalesAt) + span * kRows / 2 + lane % 4;
      for_each_product([&](int panel, int half) {
        add_scaled(totals_[panel][tile + half], sums[panel][half], scales[panel],
                   row_scales[(tile + half) * 4]);
      });
    }
  }

  const Product& job_;
  BlockPlace place_;
  const std::byte* next_records_[kPanels];
  Total totals_[kPanels][kTiles][4] = {};
};

// A Job is as multiply_block() wants it, and has a type Total.
template <int kShapeIndex, class Job>
void launch_product(const Queue& queue, const Layout& layout, const Job& job) {
  if constexpr (kShapeIndex + 1 < kBlockShapes.size()) {
    if (layout.shape > kShapeIndex) return launch_product<kShapeIndex + 1>(queue, layout, job);
  }
  const RecordForm& form = job.product.form;
  const auto launch_for = [&]<bool kNibbles, int kSpans>() {
    using Block = BlockProduct<kShapeIndex, kNibbles, kSpans, typename Job::Total>;
    const BlockShape shape = Block::kShape;
    launch(queue, multiply_block<Block, Job>,
           {layout.blocks, Block::kThreads, form.shared_bytes(shape), shape.starts_early()}, job);
  };
  with_plain_bits(form.bits, [&]<int kBits>() {
    if (form.spans == 1) return launch_for.template operator()<kBits == 4, 1>();
    launch_for.template operator()<kBits == 4, kSlabGrains>();
  });
}

}  // namespace tilery::ops::lut_matmul::cuda
