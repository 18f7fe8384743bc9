// The product of int8 rows and records, for both lut_matmul and lut_linear.
//
// Weights are the *left* operand of the mma, so that 8 rows of x fill it. They are decoded in
// registers, once for all of a block's rows. K is never shared out, so lut_linear adds its spans in
// one order for every M, and a row's bits do not depend on the other rows.
#pragma once

#include "gpu/numbers.cuh"
#include "ops/lut_matmul/cuda/entries.hpp"

namespace tilery::ops::lut_matmul::cuda {

using namespace gpu;

// A span's sum, below 2^22 in size, is added to these bits, and so is a float with no conversion:
// kFloatBias + sum. A scale has at most 22 significant bits, so kFloatBias * scale is exact.
inline constexpr int32_t kIntegerBias = 0x4b400000;
inline constexpr float kFloatBias = 0x1.8p23F;

// Reads a lane's two scales, of any dtype or none, without a branch.
struct ScaleReader {
  ScaleReader() = default;
  ScaleReader(const Format& format, std::optional<DType> dtype)
      : first(dtype ? format.tables * kTableBytes : 0),
        bytes(format.scale_bytes),
        is_float16(dtype == DType::float16) {
    if (!dtype) return;
    choices[0] = bytes == 2 ? 0x1044 : 0x3210;
    choices[1] = bytes == 2 ? 0x3244 : 0x3210;
  }

  TILERY_DEVICE float operator()(const std::byte* span, int side) const {
    const auto word = *reinterpret_cast<const uint32_t*>(
        span + first + lane_index() / 4 * 2 * bytes + side * (bytes & 4));
    const uint32_t top = pick_bytes(word, __float_as_uint(1), choices[side]);
    const float half = widen(Float16{static_cast<uint16_t>(top >> 16)});
    return is_float16 ? half : __uint_as_float(top);
  }

  int first = 0;
  int bytes = 0;
  bool is_float16 = false;
  uint32_t choices[2] = {0x7654, 0x7654};  // From the bytes of the word, and those of 1.0f.
};

struct Product {
  Format format;
  const std::byte* records = nullptr;
  int record_bytes = 0;
  ScaleReader scale_of;
  const int8_t* x = nullptr;  // In whole chunks.
  int64_t x_stride = 0;
  int64_t x_depth = 0;  // Zeros follow.
  const float* steps = nullptr;
  int64_t steps_stride = 0;
  int64_t m = 0;
  int64_t n = 0;
  void* out = nullptr;
  int64_t out_stride = 0;
  DType out_dtype = DType::int32;
};

inline Product product_for(const LutWeights& weights, int64_t m, const MutableTensorView& out) {
  const Format format = format_of(weights.packed().codes);
  return {.format = format,
          .records = weights.packed().records.get(),
          .record_bytes = format.record_bytes(),
          .scale_of = {format, weights.scale_dtype()},
          .m = m,
          .n = weights.n(),
          .out = out.data,
          .out_stride = out.rank() == 2 ? out.strides[0] : weights.n(),
          .out_dtype = out.dtype};
}

// Eight nibbles become eight weights. prmt chooses among 8 bytes, so 16 entries take three.
template <bool kNibbles>
TILERY_DEVICE void look_up(uint32_t codes, const Chunk& table, uint32_t& first, uint32_t& second) {
  const uint32_t* entries = table.cells;
  if constexpr (kNibbles) {
    const uint32_t within = codes & 0x77777777;
    const uint32_t upper = mask_and_set(codes >> 1, 0x44444444, 0x32103210);
    first = pick_bytes(pick_bytes(entries[0], entries[1], within),
                       pick_bytes(entries[2], entries[3], within), upper);
    second = pick_bytes(pick_bytes(entries[0], entries[1], within >> 16),
                        pick_bytes(entries[2], entries[3], within >> 16), upper >> 16);
  } else {
    first = pick_bytes(entries[0], 0, codes);
    second = pick_bytes(entries[0], 0, codes >> 16);
  }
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
  static constexpr int kColumns = kShape.panels() * kPanel;

  TILERY_DEVICE explicit BlockProduct(const Product& job) : job_(job) {
    const auto row_blocks = static_cast<uint32_t>((job.m - 1) / kRows + 1);
    first_row_ = int64_t{blockIdx.x % row_blocks} * kRows;
    first_column_ = int64_t{blockIdx.x / row_blocks} * kColumns;
    rows_ = static_cast<int>(lesser(job.m - first_row_, kRows));

    // Past the last panel, that one is loaded again. Its second sums are dropped.
    const Format& format = job.format;
    TILERY_UNROLL
    for (int i = 0; i < kPanels; ++i) {
      const int64_t panel =
          lesser(first_column_ / kPanel + warp_index() * kPanels + i, (job.n - 1) / kPanel);
      next_records_[i] = job.records + panel * format.slabs * job.record_bytes + lane_index() * 16;
    }
  }

  TILERY_DEVICE void multiply() {
    const int slabs = static_cast<int>(job_.format.slabs);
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

  // Calls write(totals, step between them, first row, rows, column), with neighbouring columns in
  // neighbouring lanes. That takes a pass through shared memory.
  template <class Write>
  TILERY_DEVICE void write_columns(const Write& write) {
    constexpr int kStride = kColumns + 4;
    auto* results = reinterpret_cast<Total*>(shared_memory());
    const int lane = lane_index();
    __syncthreads();
    TILERY_UNROLL
    for (int i = 0; i < kPanels * kTiles * 4; ++i) {
      const int panel = i / 4 / kTiles;
      const int row = i / 4 % kTiles * 8 + lane % 4 * 2 + i % 2;
      Total total = totals_[panel][i / 4 % kTiles][i % 4];
      if constexpr (kRows == 1) {
        total += __shfl_xor_sync(kAllLanes, total, 1);
        total += __shfl_xor_sync(kAllLanes, total, 2);
        if (row > 0) continue;
      }
      results[row * kStride + (warp_index() * kPanels + panel) * kPanel + lane / 4 * 2 +
              i % 4 / 2] = total;
    }
    __syncthreads();
    constexpr int kShare = (kRows * kColumns - 1) / kThreads + 1;
    const int column = thread_index() % kColumns;
    const int row = thread_index() / kColumns * kShare;
    if (first_column_ + column >= job_.n || row >= rows_) return;
    write(results + row * kStride + column, kStride, first_row_ + row,
          static_cast<int>(lesser(rows_ - row, kShare)), first_column_ + column);
  }

 private:
  static constexpr int kChunks = kSlab / 16;
  static constexpr int kTiles = (kRows + 7) / 8;
  static constexpr int kSteps = kSlabSteps / kSpans;
  static constexpr int kSlabs = kShape.slabs_of_stage(kSpans);
  static constexpr int kSpansAtOnce = kPanels > 1 ? 1 : kSpans;  // More would spill.
  static constexpr int kStepsAt = kShape.x_bytes();
  static constexpr int kRecordsAt = kStepsAt + kShape.step_bytes(kSpans);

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
    const int64_t depth = int64_t{slab} * kSlab + thread % kChunks * 16;
    int64_t from = (first_row_ + thread / kChunks) * job_.x_stride + depth;
    const int rows = kScaled || depth < job_.x_depth ? rows_ - thread / kChunks : 0;
    TILERY_UNROLL
    for (int first = 0; first < kRows; first += kRowsAtOnce, from += kRowsAtOnce * job_.x_stride) {
      if (kRows < kRowsAtOnce && thread / kChunks >= kRows) break;
      copy_async(row + first * kSharedRowBytes, job_.x, from, first < rows);
    }
    if (kScaled && thread < kSpans * kRows / 4) {
      const int64_t span = int64_t{slab} * kSpans + thread * 4 / kRows;
      copy_async(stage + kStepsAt + thread * 16, job_.steps,
                 4 * (span * job_.steps_stride + first_row_ + thread * 4 % kRows),
                 thread * 4 % kRows < rows_);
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
    const int bits = job_.format.bits;
    const int bit = 2 * step * bits;
    const uint32_t word =
        reinterpret_cast<const uint32_t*>(pairs + bit / 8 * kWarp)[bit / 4 % 2] >> bit % 4;
    const uint32_t mask = bits == 2 ? 0x33333333 : 0x11111111;
    return (word & mask) | uint64_t{word >> bits & mask} << 32;
  }

  TILERY_DEVICE void add_slab(const std::byte* stage) {
    TILERY_UNROLL_BY(kSpansAtOnce)
    for (int span = 0; span < kSpans; ++span) add_span(stage, span);
  }

  TILERY_DEVICE void add_span(const std::byte* stage, int span) {
    const Format& format = job_.format;
    const int lane = lane_index();
    uint32_t weights[kPanels][kSteps][4];
    float scales[kPanels][2];
    TILERY_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      const std::byte* record =
          stage + kRecordsAt + (warp_index() * kPanels + panel) * job_.record_bytes;
      const auto* tables = reinterpret_cast<const Chunk*>(
          record + (kNibbles ? kPanel * kSlab / 2 : format.code_bytes()) +
          span * format.span_bytes());
      TILERY_UNROLL
      for (int side = 0; side < 2; ++side) {
        const int column = lane / 4 * 2 + side;
        const Chunk table = tables[column & (format.tables - 1)];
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
      add_dots(reinterpret_cast<const int32_t*>(stage + span * kSteps * kStep) + lane % 4,
               weights[0]);
    } else {
      TILERY_UNROLL
      for (int tile = 0; tile < kTiles; tile += 2) {
        // Without this branch, ptxas would put off every tile's floats to the end, and spill.
        if (kScaled && tile > 0 && tile * 8 >= rows_) break;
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
    int32_t sums[2 * kPanels][4];
    TILERY_UNROLL
    for (int i = 0; i < 2 * kPanels * 4; ++i) sums[i / 4][i % 4] = kIntegerBias;
    TILERY_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      uint32_t rows[4];
      load_matrices(rows, x + (span * kSteps + step) * kStep);
      TILERY_UNROLL
      for (int i = 0; i < 2 * kPanels; ++i) {
        if constexpr (kScaled) {
          mma<int8_t>(sums[i], weights[i / 2][step], rows[i % 2 * 2], rows[i % 2 * 2 + 1]);
        } else {
          mma<int8_t>(totals_[i / 2][tile + i % 2], weights[i / 2][step], rows[i % 2 * 2],
                      rows[i % 2 * 2 + 1]);
        }
      }
    }
    if constexpr (kScaled) {
      struct alignas(8) Pair {
        float steps[2];
      };
      const Pair* pairs =
          reinterpret_cast<const Pair*>(stage + kStepsAt) + span * kRows / 2 + lane % 4;
      TILERY_UNROLL
      for (int i = 0; i < 2 * kPanels; ++i) {
        const Pair pair = pairs[(tile + i % 2) * 4];
        TILERY_UNROLL
        for (int j = 0; j < 4; ++j) {
          const float scale = scales[i / 2][j / 2];
          const float scaled = fmaf(__uint_as_float(sums[i][j]), scale, -kFloatBias * scale);
          float& total = totals_[i / 2][tile + i % 2][j];
          total = fmaf(scaled, pair.steps[j % 2], total);
        }
      }
    }
  }

  const Product& job_;
  int64_t first_row_;
  int64_t first_column_;
  int rows_;
  const std::byte* next_records_[kPanels];
  Total totals_[kPanels][kTiles][4] = {};
};

// A Job has a `product`, a type Total, and write() as write_columns() calls it.
template <class Block, class Job>
__global__ void __launch_bounds__(Block::kThreads, 2)
    multiply_block(const __grid_constant__ Job job) {
  Block block(job.product);
  block.multiply();
  block.write_columns([&](auto... arguments) { job.write(arguments...); });
}

template <int kShapeIndex, class Job>
void launch_product(const Queue& queue, const Layout& layout, const Job& job) {
  if constexpr (kShapeIndex + 1 < kBlockShapes.size()) {
    if (layout.shape > kShapeIndex) return launch_product<kShapeIndex + 1>(queue, layout, job);
  }
  const Format& format = job.product.format;
  const auto launch_for = [&]<bool kNibbles, int kSpans>() {
    using Block = BlockProduct<kShapeIndex, kNibbles, kSpans, typename Job::Total>;
    const BlockShape shape = Block::kShape;
    const int64_t bytes =
        greater(shape.slabs_in_memory(kSpans) * shape.slab_bytes(format), shape.result_bytes());
    launch(queue, multiply_block<Block, Job>,
           {layout.blocks, Block::kThreads, bytes, shape.starts_early()}, job);
  };
  if (format.bits == 4 && format.spans == 1) return launch_for.template operator()<true, 1>();
  if (format.bits == 4) return launch_for.template operator()<true, kSlabSteps>();
  if (format.spans == 1) return launch_for.template operator()<false, 1>();
  launch_for.template operator()<false, kSlabSteps>();
}

}  // namespace tilery::ops::lut_matmul::cuda
