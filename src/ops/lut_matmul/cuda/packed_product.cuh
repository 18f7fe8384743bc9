// lut_linear's product of rounded x and weights of format 2, read as the CPU packs them.
//
// A column's 4 bytes of a line decode to a quad, which is one cell of an mma's left operand. The
// width of the codes and the set of planes are run-time values, so four kernels serve all formats.
// Every shape adds a row's spans in the same order, so a row's bits do not depend on M.
#pragma once

#include "ops/lut_matmul/cuda/look_up.cuh"
#include "ops/lut_matmul/cuda/packed_matrix.cuh"
#include "ops/lut_matmul/cuda/results.cuh"
#include "ops/lut_matmul/cuda/rounding.cuh"

namespace tilery::ops::lut_matmul::cuda {

struct PackedProduct {
  PackedMatrix matrix;
  RoundedX x;
};

// kSpans is those in a slab.
template <int kShapeIndex, int kSpans>
class PackedBlock {
 public:
  static constexpr BlockShape kShape = kPackedShapes[kShapeIndex];
  static constexpr int kThreads = kShape.warps * kWarp;

  TILERY_DEVICE explicit PackedBlock(const PackedProduct& job)
      : matrix_(job.matrix), x_(job.x), place_(x_.m, kRows, kColumns) {
    // Past the last panel, that one is loaded again. Its second sums are dropped.
    panel_ = lesser(place_.first_column / kPanel + warp_index(), (matrix_.n - 1) / kPanel);

    // Lane i copies chunk i of each span's cells.
    const int lane = lane_index();
    TILERY_UNROLL
    for (int plane = 0; plane < kCellPlanes; ++plane) {
      const int at = (lane - first_chunk_of(plane)) * 16;
      if (at < 0 || at >= matrix_.cells[plane].cell_bytes) continue;
      own_cells_ = matrix_.cells[plane];
      own_cells_.first += at;
    }
    const int table = lane - first_chunk_of(kCellPlanes);
    if (table >= 0 && table < matrix_.form.tables)
      own_cells_ = {.first = first_table(table), .cell_bytes = 1 << matrix_.form.bits};
  }

  TILERY_DEVICE void multiply() {
    const PackedForm& form = matrix_.form;
    const int slabs = static_cast<int>(form.slabs);
    const int slab_bytes = kPanelsAt + kWarps * form.panel_bytes();
    const auto stage_of = [&](int slab) {
      return shared_memory() + kTermBytes + slab % kStages * slab_bytes;
    };
    wait_for_last_kernel();
    TILERY_UNROLL_BY(1)
    for (int ahead = 0; ahead < slabs + kStages - 1; ++ahead) {
      const int slab = ahead - (kStages - 1);
      if (slab >= 0) {
        wait_for_copies<kStages - 2>();
        __syncthreads();
      }
      if (ahead < slabs) {
        load_x(ahead, stage_of(ahead));
        load_panel(ahead, own_panel(stage_of(ahead)));
      }
      commit_copies();
      if (slab >= 0) add_slab(slab, stage_of(slab));
    }
    let_next_kernel_start();
  }

  // Of each tile of 8 rows, lane 4g + t holds columns 2g and 2g + 1 for rows 2t and 2t + 1.
  template <class Write>
  TILERY_DEVICE void write_columns(const Write& write) {
    static_assert(kResultBytes <= kStages * kScalesAt);
    auto* results = reinterpret_cast<float*>(shared_memory());
    const int lane = lane_index();
    float* own = results + lane % 4 * 2 * kResultStride + warp_index() * kPanel + lane / 4 * 2;
    __syncthreads();
    TILERY_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) {
      TILERY_UNROLL
      for (int i = 0; i < 4; ++i)
        own[(tile * 8 + i % 2) * kResultStride + i / 2] = totals_[tile][i];
    }
    deal_out_results<kRows, kColumns, kThreads>(results, kResultStride, place_, matrix_.n, write);
  }

 private:
  static constexpr int kRows = kShape.rows;
  static constexpr int kColumns = kShape.columns();
  static constexpr int kWarps = kShape.warps;
  static constexpr int kStages = kShape.stages;
  static constexpr int kResultStride = kShape.result_stride();
  static constexpr int kResultBytes = kShape.result_bytes();
  static constexpr int kTiles = kRows / 8;
  static constexpr int kTermBytes = kSpans * kColumns * sizeof(GroupTerms);
  static constexpr int kScalesAt = kShape.x_bytes();
  static constexpr int kSumsAt = kScalesAt + kShape.x_scale_bytes(kSpans);
  static constexpr int kPanelsAt = kSumsAt + kShape.x_scale_bytes(kSpans);

  // A *piece* is 16 places of depth: a quad for each t, and half of an mma.
  static constexpr int kPieces = kSlabDepth / 16;
  static constexpr int kSpanPieces = kPieces / kSpans;
  static constexpr uint32_t kEachByte = 0x01010101;

  // For a lane's two neighbouring columns, or rows.
  template <class T>
  struct alignas(2 * sizeof(T)) Pair {
    T of[2];
  };

  TILERY_DEVICE std::byte* own_panel(std::byte* stage) const {
    return stage + kPanelsAt + warp_index() * matrix_.form.panel_bytes();
  }

  TILERY_DEVICE int64_t first_table(int column) const {
    return matrix_.first_table(lesser(panel_ * kPanel + column, matrix_.n - 1));
  }

  TILERY_DEVICE int group_of(int span) const { return matrix_.spans_of_group.quotient(span); }

  // Where a span begins in a column's streams of bits. A span that is all padding is held back, so
  // that none begins before the first of its slab.
  TILERY_DEVICE int64_t first_bit(int span) const {
    const PackedForm& form = matrix_.form;
    if (kSpanPieces > 1 || !form.pads_groups()) return int64_t{span} * kSpanPieces * 4 * form.bits;
    const int64_t first_k = group_of(span) * form.group_k;
    const int64_t quad = (first_k >> 2) + matrix_.spans_of_group.remainder(span) * 4;
    return lesser(quad, (first_k + form.group_k) >> 2) * form.bits;
  }

  TILERY_DEVICE void load_x(int slab, std::byte* stage) const {
    const int64_t stride = matrix_.form.slabs * kSlabDepth;
    TILERY_UNROLL
    for (int first = 0; first < kRows * kPieces; first += kThreads) {
      const int row = (first + thread_index()) / kPieces;
      const int at = thread_index() % kPieces * 16;
      copy_async(stage + row * kSharedRowBytes + at, x_.codes,
                 (place_.first_row + row) * stride + int64_t{slab} * kSlabDepth + at,
                 row < place_.rows);
    }
    static_assert(kSpans * kRows / 4 <= kThreads);
    const int first = thread_index() * 4;
    if (first >= kSpans * kRows) return;
    const int row = first % kRows;
    const int64_t from = 4 * x_.place_of(slab * kSpans + first / kRows, place_.first_row + row);
    copy_async(stage + kScalesAt + 4 * first, x_.scales, from, row < place_.rows);
    copy_async(stage + kSumsAt + 4 * first, x_.sums, from, row < place_.rows);
  }

  TILERY_DEVICE void load_panel(int slab, std::byte* panel) const {
    const PackedForm& form = matrix_.form;
    const int64_t first = (first_bit(slab * kSpans) >> 3) * kLineBytes;
    const int64_t lines = matrix_.lines + panel_ * matrix_.panel_bytes;
    TILERY_UNROLL_BY(1)
    for (int at = lane_index() * 16; at < form.code_bytes(); at += kWarp * 16)
      copy_async(panel + at, matrix_.bytes, lines + first + at, first + at < matrix_.panel_bytes);

    if (!own_cells_) return;
    std::byte* to = panel + form.code_bytes() + lane_index() * 16;
    TILERY_UNROLL
    for (int span = 0; span < kSpans; ++span, to += form.span_bytes()) {
      // A table of fewer than 16 entries comes with its neighbours.
      const int group = group_of(slab * kSpans + span);
      copy_async(to, matrix_.bytes, own_cells_.offset(panel_, group) & ~int64_t{15},
                 group < matrix_.groups);
    }
  }

  // Four lanes need each column's terms. They share the work through shared memory.
  TILERY_DEVICE void read_terms(const std::byte* cells, Pair<GroupTerms> (&terms)[kSpans]) const {
    auto* room = reinterpret_cast<GroupTerms*>(shared_memory()) + warp_index() * kSpans * kPanel;
    TILERY_UNROLL_BY(2)
    for (int i = lane_index(); i < kSpans * kPanel; i += kWarp) {
      const std::byte* span = cells + i / kPanel * matrix_.form.span_bytes();
      room[i] = matrix_.terms([&](CellPlane plane) { return span + first_chunk_of(plane) * 16; },
                              i % kPanel);
    }
    __syncwarp();
    const auto* pairs = reinterpret_cast<const Pair<GroupTerms>*>(room) + lane_index() / 4;
    TILERY_UNROLL
    for (int span = 0; span < kSpans; ++span) terms[span] = pairs[span * kPanel / 2];
  }

  // A code to a byte.
  TILERY_DEVICE void read_codes(int slab, const std::byte* lines,
                                Pair<uint32_t> (&quads)[kPieces]) const {
    const int bits = matrix_.form.bits;
    const uint32_t mask = kEachByte * ((1U << bits) - 1);
    const int64_t origin = first_bit(slab * kSpans) & ~int64_t{7};
    TILERY_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      const int bit = static_cast<int>(first_bit(slab * kSpans + piece / kSpanPieces) - origin) +
                      (piece % kSpanPieces * 4 + lane_index() % 4) * bits;
      // Past the last line lie the cells. No bit of those gets through the mask.
      const std::byte* line = lines + (bit >> 3) * kLineBytes + lane_index() / 4 * 8;
      const auto own = *reinterpret_cast<const Pair<uint32_t>*>(line);
      const auto next = *reinterpret_cast<const Pair<uint32_t>*>(line + kLineBytes);
      const int shift = bit & 7;
      const uint32_t from_own = kEachByte * (0xffU >> shift);
      TILERY_UNROLL
      for (int side = 0; side < 2; ++side) {
        quads[piece].of[side] =
            ((own.of[side] >> shift & from_own) | (next.of[side] << (8 - shift) & ~from_own)) &
            mask;
      }
    }
  }

  TILERY_DEVICE void look_up_codes(int slab, const std::byte* cells,
                                   Pair<uint32_t> (&quads)[kPieces]) const {
    const PackedForm& form = matrix_.form;
    TILERY_UNROLL
    for (int side = 0; side < 2; ++side) {
      const int column = lane_index() / 4 * 2 + side;
      const auto first = static_cast<uint32_t>(first_table(column));
      const int chunk = first_chunk_of(kCellPlanes) + (column & (form.tables - 1));
      TILERY_UNROLL
      for (int span = 0; span < kSpans; ++span) {
        const Chunk entries =
            reinterpret_cast<const Chunk*>(cells + span * form.span_bytes())[chunk];
        const auto group = static_cast<uint32_t>(group_of(slab * kSpans + span));
        const uint32_t start_in_chunk = kEachByte * ((first + (group << form.bits)) & 15);
        TILERY_UNROLL
        for (int piece = span * kSpanPieces; piece < (span + 1) * kSpanPieces; ++piece)
          quads[piece].of[side] = look_up_bytes(quads[piece].of[side] | start_in_chunk, entries);
      }
    }
  }

  TILERY_DEVICE void add_slab(int slab, std::byte* stage) {
    const std::byte* lines = own_panel(stage);
    const std::byte* cells = lines + matrix_.form.code_bytes();
    Pair<GroupTerms> terms[kSpans];
    Pair<uint32_t> quads[kPieces];
    read_terms(cells, terms);
    read_codes(slab, lines, quads);
    if (matrix_.form.tables > 0) look_up_codes(slab, cells, quads);
    TILERY_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) {
      if (tile > 0 && tile * 8 >= place_.rows) break;
      add_tile(stage, tile, quads, terms);
    }
  }

  TILERY_DEVICE void add_tile(const std::byte* stage, int tile,
                              const Pair<uint32_t> (&quads)[kPieces],
                              const Pair<GroupTerms> (&terms)[kSpans]) {
    const int lane = lane_index();
    const std::byte* row = stage + (tile * 8 + lane % 8) * kSharedRowBytes + lane / 8 * 16;
    uint32_t x[2][4];
    load_matrices(x[0], row);
    load_matrices(x[1], row + kSlabDepth / 2);
    TILERY_UNROLL
    for (int span = 0; span < kSpans; ++span) {
      const int at = 4 * (span * kRows + tile * 8 + lane % 4 * 2);
      const auto x_scales = *reinterpret_cast<const Pair<float>*>(stage + kScalesAt + at);
      const auto x_sums = *reinterpret_cast<const Pair<uint32_t>*>(stage + kSumsAt + at);

      // Entries count up from the lowest, and the mma's are signed. So it gets them less 128, and
      // each sum begins with what that leaves out.
      constexpr uint32_t kSigns = 128 * kEachByte;
      int32_t sums[4];
      TILERY_UNROLL
      for (int i = 0; i < 4; ++i)
        sums[i] = static_cast<int32_t>(kIntegerBias + (matrix_.lowest + 128) * x_sums.of[i % 2]);
      // A span of one piece meets zeros in the mma's second half.
      const int first = span * kSpanPieces;
      const int last = first + kSpanPieces - 1;
      const uint32_t left[4] = {quads[first].of[0] ^ kSigns, quads[first].of[1] ^ kSigns,
                                quads[last].of[0] ^ kSigns, quads[last].of[1] ^ kSigns};
      mma<int8_t>(sums, left, x[first / 4][first % 4], last > first ? x[last / 4][last % 4] : 0);

      TILERY_UNROLL
      for (int i = 0; i < 4; ++i) {
        const GroupTerms& own = terms[span].of[i / 2];
        const float dot = __uint_as_float(sums[i]) - kFloatBias;
        const float x_sum = __uint_as_float(kIntegerBias + x_sums.of[i % 2]) - kFloatBias;
        totals_[tile][i] =
            fmaf(fmaf(dot, own.scale, -own.minimum * x_sum), x_scales.of[i % 2], totals_[tile][i]);
      }
    }
  }

  const PackedMatrix& matrix_;
  const RoundedX& x_;
  BlockPlace place_;
  int64_t panel_;
  Cells own_cells_;
  float totals_[kTiles][4] = {};
};

// A Job is as multiply_block() wants it.
template <class Job>
void launch_packed_product(const Queue& queue, const Layout& layout, const Job& job) {
  const PackedForm& form = job.product.matrix.form;
  const auto launch_for = [&]<int kShapeIndex, int kSpans>() {
    using Block = PackedBlock<kShapeIndex, kSpans>;
    const BlockShape shape = Block::kShape;
    launch(queue, multiply_block<Block, Job>,
           {layout.blocks, Block::kThreads, form.shared_bytes(shape), shape.starts_early()}, job);
  };
  const auto launch_shape = [&]<int kShapeIndex>() {
    if (form.spans == kSlabGrains)
      return launch_for.template operator()<kShapeIndex, kSlabGrains>();
    launch_for.template operator()<kShapeIndex, 2 * kSlabGrains>();
  };
  static_assert(kPackedShapes.size() == 2);
  if (layout.shape == 0) return launch_shape.template operator()<0>();
  launch_shape.template operator()<1>();
}

}  // namespace tilery::ops::lut_matmul::cuda
