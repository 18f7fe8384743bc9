// The C calls, with hostile sizes, strides and indices: each works or refuses, and stays in bounds.
#include <memory>

#include "c_tensors.hpp"
#include "target/isa.hpp"

namespace tilery::fuzz {
namespace {

bool works(TileryStatus status) {
  demand(status != TILERY_UNEXPECTED, tilery_last_error());
  return status == TILERY_OK;
}

class Case {
 public:
  explicit Case(Choices& choose) : choose_(choose), tensors_(choose) {}
  ~Case() {
    tilery_free_plan(plan_);
    tilery_free_lut_weights(weights_);
    tilery_free_sparse_map(map_);
    tilery_free_sparse_map(inverse_);
  }

  void attention() {
    const int64_t batch = size(3), queries = size(9), keys = size(40), kv_heads = count(2);
    const int64_t heads = saturating_product(kv_heads, count(3)), dim = count(20),
                  v_dim = count(20);
    const int64_t cache = choose_.flip() ? TILERY_INT8 : float_;
    const bool paged = choose_.flip();
    const int64_t pages = paged ? count(5) : batch;
    const std::array window{choose_.usually(-1, 9), choose_.usually(-1, 9)};
    const std::array numbers{choose_.number(), choose_.number()};
    const auto scales = [&] {
      return cache == TILERY_INT8 ? tensors_.make(TILERY_FLOAT32, {pages, keys, kv_heads}, {1, 3})
                                  : nullptr;
    };
    const TileryAttentionArgs args{
        .struct_size = sizeof args,
        .q = tensors_.make(float_, {batch, queries, heads, dim}),
        .k = tensors_.make(cache, {pages, keys, kv_heads, dim}),
        .v = tensors_.make(cache, {pages, keys, kv_heads, v_dim}),
        .out = tensors_.make(float_, {batch, queries, heads, v_dim}),
        .lse = tensors_.maybe(TILERY_FLOAT32, {batch, queries, heads}),
        .q_lens = tensors_.maybe(TILERY_INT64, {batch}, {0, queries}),
        .kv_lens = tensors_.maybe(TILERY_INT64, {batch}, {0, keys}),
        .kv_starts = tensors_.maybe(TILERY_INT64, {batch}, {0, 2}),
        .page_table = paged ? tensors_.make(index_, {batch, size(3)}, {0, pages}) : nullptr,
        .causal = choose_.usually(0, 2),
        .window = choose_.flip() ? window.data() : nullptr,
        .mask = tensors_.maybe(TILERY_BOOL, {queries, keys}),
        .softcap = choose_.flip() ? numbers.data() : nullptr,
        .scale = choose_.flip() ? &numbers[1] : nullptr,
        .alibi_slopes = tensors_.maybe(float_, {heads}),
        .sinks = tensors_.maybe(float_, {heads}),
        .k_scale = scales(),
        .v_scale = scales(),
        .invariant = choose_.flip(),
        .kv_origins = tensors_.maybe(TILERY_INT64, {batch}, {-200, 3}),
        .shared_prefix = paged ? choose_.usually(0, 3) : 0};
    if (choose_.between(0, 2) > 0) {
      works(tilery_attention(nullptr, &args, context()));
      return;
    }
    const TileryTensor* angles = tensors_.maybe(float_, {size(20), size(3)});
    const TileryAppendKvArgs append{sizeof append,
                                    tensors_.make(float_, {batch, queries, kv_heads, dim}),
                                    tensors_.make(float_, {batch, queries, kv_heads, v_dim}),
                                    args.k,
                                    args.v,
                                    tensors_.make(TILERY_INT64, {batch}),
                                    args.q_lens,
                                    args.page_table,
                                    args.k_scale,
                                    args.v_scale,
                                    choose_.flip(),
                                    nullptr,
                                    angles,
                                    angles,
                                    choose_.flip(),
                                    angles != nullptr && choose_.flip() ? args.q : nullptr};
    works(tilery_append_kv(&append, nullptr));
    works(tilery_merge_attention(args.out, args.lse, 1,
                                 tensors_.make(float_, {batch, queries, heads, v_dim}),
                                 tensors_.make(TILERY_FLOAT32, {batch, queries, heads}), nullptr));
  }

  void matmul() {
    auto info = TileryLutWeightsInfo{};
    info.struct_size = sizeof info;
    if (!make_weights() || !works(tilery_describe_lut_weights(weights_, &info))) return;
    const int64_t m = size(14), n = info.n, k = info.k, groups = ceil_div(k, info.group_k);
    if (choose_.between(0, 3) == 3) {
      works(tilery_lut_dequantize(weights_, tensors_.make(float_, {n, k})));
      works(tilery_lut_to_arrays(
          weights_, tensors_.make(TILERY_UINT8, {n, ceil_div(k * info.bits, 8)}),
          tensors_.make(TILERY_INT8, {ceil_div(n, info.group_n), groups, 1 << info.bits}),
          info.scale_dtype != 0 ? tensors_.make(info.scale_dtype, {n, groups}) : nullptr));
    } else if (info.scale_dtype != 0 || choose_.rarely()) {
      const TileryLutLinearArgs args{sizeof args, tensors_.make(float_, {m, k}), weights_,
                                     tensors_.make(float_, {m, n}), tensors_.maybe(float_, {n})};
      works(tilery_lut_linear(nullptr, &args, context()));
    } else {
      const TileryLutMatmulProblem problem{
          sizeof problem, choose_.usually(m), n,       k, info.bits,
          info.group_n,   info.group_k,       nullptr, 0};
      works(tilery_plan_lut_matmul(&problem, nullptr, &plan_));
      const TileryLutMatmulArgs args{
          sizeof args,
          tensors_.make(TILERY_INT8, {m, k}, {-128, 128}),
          weights_,
          tensors_.make(choose_.pick<int64_t>({TILERY_INT32, TILERY_INT8, float_}), {m, n}),
          tensors_.maybe(TILERY_INT32, {n}),
          tensors_.maybe(TILERY_FLOAT32, {n}),
          tensors_.maybe(index_, {n})};
      works(tilery_lut_matmul(plan_, &args, context()));
    }
  }

  void convolution() {
    TilerySparseGeometry geometry{};
    geometry.struct_size = sizeof geometry;
    geometry.submanifold = choose_.flip();
    geometry.transposed = geometry.submanifold == 0 && choose_.flip();
    for (int axis = 0; axis < 3; ++axis) {
      geometry.spatial_shape[axis] = choose_.usually(choose_.pick<int64_t>({6, 100, kInt32Max}));
      geometry.kernel_size[axis] = choose_.usually(choose_.pick({1, 3}));
      geometry.stride[axis] = count(geometry.submanifold != 0 ? 1 : 3);
      geometry.padding[axis] = size(2);
      geometry.dilation[axis] = count(2);
      geometry.output_padding[axis] = choose_.usually(0);
    }
    const bool flat = choose_.between(0, 3) == 3;
    if (flat) geometry.spatial_shape[0] = geometry.kernel_size[0] = 1;
    const int64_t voxels = size(24);
    const TileryTensor* indices =
        tensors_.make(TILERY_INT32, {voxels, flat ? 3 : 4}, {0, choose_.usually(6)});
    const auto [depth, height, width] = geometry.kernel_size;
    if (choose_.between(0, 3) == 3) {
      const int64_t slots = saturating_product(voxels, depth, height, width);
      const TilerySparseConv3dPairsArgs args{sizeof args,
                                             indices,
                                             tensors_.make(TILERY_INT32, {slots}),
                                             tensors_.make(TILERY_INT32, {slots, 4}),
                                             {depth, height, width},
                                             choose_.usually(6),
                                             {count(9), count(9), count(9)},
                                             {count(3), count(3), count(3)},
                                             {size(2), size(2), size(2)}};
      works(tilery_sparse_conv3d_pairs(nullptr, &args, context()));
      return;
    }
    auto info = TilerySparseMapInfo{};
    info.struct_size = sizeof info;
    if (!works(tilery_sparse_map(indices, &geometry, context(), &map_))) return;
    works(tilery_describe_sparse_map(map_, &info));
    const int64_t in = size(20), out = size(20);
    const TileryTensor* result = tensors_.make(float_, {info.num_outputs, out});
    const TilerySparseConv3dArgs args{sizeof args,
                                      tensors_.make(float_, {voxels, in}),
                                      tensors_.make(float_, {out, depth, height, width, in}),
                                      map_,
                                      result,
                                      tensors_.maybe(float_, {out}),
                                      choose_.flip()};
    works(tilery_sparse_conv3d(nullptr, &args, context()));
    works(tilery_invert_sparse_map(map_, nullptr, &inverse_));
    works(tilery_sparse_max_pool(result, inverse_, tensors_.make(float_, {voxels, out}), nullptr));
  }

  void routing() {
    const int64_t tokens = size(40), top_k = size(9), ranks = count(70);
    const int64_t experts = choose_.usually(saturating_product(ranks, count(3)));
    const TileryDispatchLayoutArgs layout{
        sizeof layout,
        tensors_.make(index_, {tokens, top_k}, {-1, experts}),
        experts,
        ranks,
        tensors_.make(TILERY_INT32, {ranks}),
        tensors_.make(TILERY_INT32, {experts}),
        tensors_.make(choose_.pick({TILERY_BOOL, TILERY_INT32}), {tokens, ranks}),
        choose_.flip(),
        tensors_.maybe(index_, {experts}, {0, ranks})};
    works(tilery_dispatch_layout(nullptr, &layout, context()));

    const bool by_rank = layout.expert_ranks != nullptr;
    const int64_t width = by_rank ? ranks : top_k, groups = by_rank ? ranks : experts;
    TileryDispatchSlotsArgs args{sizeof args,
                                 layout.topk_idx,
                                 experts,
                                 tensors_.make(TILERY_INT32, {tokens, width}),
                                 nullptr,
                                 tensors_.make(TILERY_INT32, {saturating_add(groups, 1)}),
                                 tensors_.make(TILERY_INT32, {groups}),
                                 by_rank ? ranks : 0,
                                 layout.expert_ranks,
                                 size(4),
                                 layout.ignore_invalid};
    int64_t rows = 0;
    works(tilery_dispatch_slots_max_rows(&args, &rows));
    args.sources = tensors_.make(TILERY_INT32, {rows});
    works(tilery_dispatch_slots(&args, nullptr));
    const int64_t hidden = size(20);
    const TileryTensor* x = tensors_.make(float_, {tokens, hidden});
    const TileryTensor* moved = tensors_.make(float_, {rows, hidden});
    works(tilery_permute(x, args.slots, args.sources, moved, context()));
    works(tilery_combine(moved, args.slots, tensors_.maybe(float_, {tokens, width}), x, context()));
  }

  void repeat() {
    const int64_t rows = size(20), elements = size(70), output_size = size(90);
    const int64_t dtype = choose_.between(TILERY_BOOL, TILERY_FLOAT64);
    const TileryFeedsRepeatProblem problem{sizeof problem, rows, elements,
                                           choose_.usually(output_size), dtype};
    works(tilery_plan_feeds_repeat(&problem, nullptr, &plan_));
    const TileryFeedsRepeatArgs args{sizeof args, tensors_.make(dtype, {rows, elements}),
                                     tensors_.make(index_, {rows}, {0, count(5)}), output_size,
                                     tensors_.make(dtype, {output_size, elements})};
    works(tilery_feeds_repeat(plan_, &args, context()));
  }

 private:
  // An empty tensor may have any other sizes, and a call may then spend a step on each of its
  // rows. So no size lies between the largest tensor here and 2^31, where that would take seconds.
  int64_t not_slow(int64_t usual) {
    const int64_t size = choose_.usually(usual);
    return size > 1 << 13 && size <= kInt32Max ? kInt32Max + size : size;
  }
  int64_t size(int64_t most) { return not_slow(choose_.between(0, most)); }
  int64_t count(int64_t most) { return not_slow(choose_.between(1, most)); }

  bool make_weights() {
    const int64_t n = size(70), k = size(100), bits = choose_.pick({1, 2, 4});
    const int64_t group_n = count(70), group_k = count(64), told_bits = choose_.usually(bits);
    const auto pieces = [](int64_t all, int64_t step) { return ceil_div(all, greater(step, 1)); };
    const TileryTensor* tables =
        tensors_.make(TILERY_INT8, {pieces(n, group_n), pieces(k, group_k), 1 << bits},
                      {-8, choose_.pick({8, 128})});
    const TileryTensor* scales = tensors_.maybe(float_, {n, pieces(k, group_k)});
    switch (choose_.between(0, 3)) {
      case 0:
        return works(tilery_lut_pack(tensors_.make(TILERY_UINT8, {n, k}, {0, 1 << bits}), tables,
                                     scales, told_bits, group_n, group_k, &weights_));
      case 1:
        return works(
            tilery_lut_from_arrays(tensors_.make(TILERY_UINT8, {n, pieces(k, 8 / bits)}, {0, 256}),
                                   tables, scales, k, told_bits, group_n, group_k, &weights_));
      case 2:
        return works(
            tilery_lut_quantize(tensors_.make(float_, {n / 8, k}), told_bits, group_k, &weights_));
      default:
        const auto [type, bytes] = choose_.pick<std::pair<const char*, int64_t>>({{"Q4_0", 18},
                                                                                  {"IQ4_NL", 18},
                                                                                  {"MXFP4", 17},
                                                                                  {"TQ2_0", 66},
                                                                                  {"Q2_K", 84},
                                                                                  {"Q3_K", 110},
                                                                                  {"Q4_K", 144},
                                                                                  {"Q5_1", 24},
                                                                                  {"Q6_K", 210},
                                                                                  {"Q8_0", 34}});
        return works(tilery_lut_from_gguf(
            tensors_.make(TILERY_UINT8, {n, saturating_product(size(2), bytes)}, {0, 120}), type,
            &weights_));
    }
  }

  const TileryContext* context() {
    if (choose_.flip()) return nullptr;
    workspace_ = std::vector<std::byte>(choose_.rarely() ? choose_.between(0, 60'000) : 0);
    context_ = {sizeof context_,
                workspace_.data(),
                std::ssize(workspace_),
                nullptr,
                [](void*, int workers, TileryTask task, void* state) {
                  while (workers-- > 0) task(state, workers);
                },
                nullptr,
                choose_.usually(1, 4)};
    return &context_;
  }

  Choices& choose_;
  Tensors tensors_;
  int64_t float_ = choose_.between(TILERY_FLOAT16, TILERY_FLOAT32);
  int64_t index_ = choose_.between(TILERY_INT32, TILERY_INT64);
  std::vector<std::byte> workspace_;
  TileryContext context_{};
  TileryPlan* plan_ = nullptr;
  TileryLutWeights* weights_ = nullptr;
  TilerySparseMap* map_ = nullptr;
  TilerySparseMap* inverse_ = nullptr;
};

}  // namespace

void try_case(Choices& choose) {
  const auto calls = choose.pick(
      {&Case::attention, &Case::matmul, &Case::convolution, &Case::routing, &Case::repeat});
  const std::vector<Isa> isas = supported_isas();
  force_isa(isas[choose.byte() % isas.size()]);
  (Case(choose).*calls)();
}

}  // namespace tilery::fuzz
