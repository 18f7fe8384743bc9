// Each C call against the C++ call of its name.
#include "c_interface.hpp"

#include <cstring>

#include "attention_cases.hpp"
#include "sparse_cases.hpp"

namespace tilery::test {
namespace {

TEST_F(CInterface, AttentionWithEveryOption) {
  for_each_seed(40, [&](Random& random) {
    RandomCall call(random, {{3, 1},
                             {9, 20},
                             2,
                             3,
                             8,
                             5,
                             random.float_dtype(),
                             random.chance(30),
                             random.pick({0, 4})});
    const std::array<int64_t, 2> origins{-3, 5};
    if (random.chance(30)) call.args.kv_origins = origins;
    call.args.invariant = random.chance(30);
    const auto [expected, expected_lse] = call.new_outputs(call.dtype);
    attention(call.args);
    const auto [out, lse] = call.new_outputs(call.dtype);
    const AttentionArgs& a = call.args;
    const auto causal = static_cast<int64_t>(a.causal);
    const std::array window{a.window.left, a.window.right};
    const TileryAttentionProblem problem{sizeof problem,
                                         2,
                                         a.q_lens.value_or(window).data(),
                                         a.kv_lens.value_or(window).data(),
                                         6,
                                         2,
                                         8,
                                         c(call.dtype),
                                         5,
                                         causal,
                                         window.data(),
                                         a.kv_starts ? a.kv_starts->data() : nullptr,
                                         0,
                                         0,
                                         c(a.k.dtype),
                                         a.invariant ? 1 : 0,
                                         a.kv_origins ? a.kv_origins->data() : nullptr,
                                         a.shared_prefix};
    EXPECT_OK(tilery_plan_attention(&problem, nullptr, new_plan()));
    const TileryAttentionArgs args{sizeof args,
                                   c(a.q),
                                   c(a.k),
                                   c(a.v),
                                   c(out),
                                   c(lse),
                                   lengths(a.q_lens),
                                   lengths(a.kv_lens),
                                   lengths(a.kv_starts),
                                   c(a.page_table),
                                   causal,
                                   window.data(),
                                   c(a.mask),
                                   a.softcap ? &*a.softcap : nullptr,
                                   a.scale ? &*a.scale : nullptr,
                                   c(a.alibi_slopes),
                                   c(a.sinks),
                                   c(a.k_scale),
                                   c(a.v_scale),
                                   a.invariant ? 1 : 0,
                                   lengths(a.kv_origins),
                                   a.shared_prefix};
    expect_result(tilery_attention, tilery_plan_attention_for, args, out, expected);
    EXPECT_TRUE(all_near(lse, expected_lse, 0));
  });
}

TEST_F(CInterface, AppendAndMerge) {
  const Tensor k = integers(DType::float32, {1, 1, 2}, 1, 9);
  const Tensor v = integers(DType::float32, {1, 1, 2}, 11, 19);
  const Tensor k_cache = integers(DType::float32, {1, 2, 1, 2}, 0, 0);
  const Tensor v_cache = integers(DType::float32, {1, 2, 1, 2}, 0, 0);
  auto args = sized<TileryAppendKvArgs>();
  args.k = c(k);
  args.v = c(v);
  args.k_cache = c(k_cache);
  args.v_cache = c(v_cache);
  const Tensor held = integers(DType::int64, {1}, 1, 1);
  args.cache_lens = c(held);
  EXPECT_OK(tilery_append_kv(&args, nullptr));
  EXPECT_EQ(k_cache.values(), (std::vector<double>{0, 0, k[0], k[1]}));
  EXPECT_EQ(v_cache.values(), (std::vector<double>{0, 0, v[0], v[1]}));

  const Tensor q = integers(DType::float32, k.shape, 5, 5);
  const Tensor cos = integers(DType::float32, {2, 1}, 0, 0);  // A quarter turn.
  const Tensor sin = integers(DType::float32, {2, 1}, 1, 1);
  args.rotary_cos = c(cos);
  args.rotary_sin = c(sin);
  args.q = c(q);
  EXPECT_OK(tilery_append_kv(&args, nullptr));
  EXPECT_EQ(k_cache.values(), (std::vector<double>{0, 0, -k[1], k[0]}));
  EXPECT_EQ(q.values(), (std::vector<double>{-5, 5}));

  const Tensor zero = integers(DType::float32, {1, 1}, 0, 0);
  const Tensor out(k.dtype, k.shape);
  const Tensor lse(zero.dtype, zero.shape);
  const std::array outs{*c(k), *c(v)};
  const std::array lses{*c(zero), *c(zero)};
  EXPECT_OK(tilery_merge_attention(outs.data(), lses.data(), 2, c(out), c(lse), nullptr));
  EXPECT_EQ(out[1], (k[1] + v[1]) / 2);
}

TEST_F(CInterface, MatmulWithWeightsThatWentThroughTheirStoredForm) {
  const Tensor codes = integers(DType::uint8, {7, 20}, 0, 3);
  const Tensor tables = integers(DType::int8, {2, 3, 4}, -9, 9);
  TileryLutWeights* packed = nullptr;
  EXPECT_OK(tilery_lut_pack(c(codes), c(tables), nullptr, 2, 4, 8, &packed));
  const Tensor stored_codes(DType::uint8, {7, 5});
  const Tensor stored_tables(DType::int8, tables.shape);
  EXPECT_OK(tilery_lut_to_arrays(packed, c(stored_codes), c(stored_tables), nullptr));
  tilery_free_lut_weights(packed);
  TileryLutWeights* weights = nullptr;
  EXPECT_OK(
      tilery_lut_from_arrays(c(stored_codes), c(stored_tables), nullptr, 20, 2, 4, 8, &weights));

  const Tensor x = integers(DType::int8, {3, 20}, -1, 1);
  const Tensor bias = integers(DType::int32, {7}, -9, 9);
  const Tensor scale = integers(DType::float32, {7}, 1, 2);
  const Tensor offset = integers(DType::int32, {7}, -9, 9);
  const Tensor expected(DType::int8, {3, 7});
  lut_matmul({x, lut_pack(codes, tables, 2, {4, 8}), expected, bias, scale, offset});
  const std::array<int64_t, 2> table_range{-9, 9};
  const TileryLutMatmulProblem problem{sizeof problem, 3, 7, 20, 2, 4, 8, table_range.data(), 0};
  EXPECT_OK(tilery_plan_lut_matmul(&problem, nullptr, new_plan()));
  const Tensor out(expected.dtype, expected.shape);
  expect_result(tilery_lut_matmul, tilery_plan_lut_matmul_for,
                {sizeof(TileryLutMatmulArgs), c(x), weights, c(out), c(bias), c(scale), c(offset)},
                out, expected);
  tilery_free_lut_weights(weights);
}

TEST_F(CInterface, LinearWithQuantisedWeights) {
  const Tensor weight = integers(DType::float32, {5, 64}, -99, 99);
  const LutWeights own = lut_quantize(weight, 4, 32);
  TileryLutWeights* first = nullptr;
  TileryLutWeights* weights = nullptr;
  EXPECT_OK(tilery_lut_quantize(c(weight), 4, 32, &first));
  EXPECT_OK(tilery_lut_to_device(first, TILERY_CPU, &weights));
  tilery_free_lut_weights(first);
  auto info = sized<TileryLutWeightsInfo>();
  EXPECT_OK(tilery_describe_lut_weights(weights, &info));
  EXPECT_EQ(info.scale_dtype, c(own.scale_dtype().value_or(DType::boolean)));
  EXPECT_EQ(info.nbytes, own.nbytes());
  const Tensor decoded(weight.dtype, weight.shape);
  EXPECT_OK(tilery_lut_dequantize(weights, c(decoded)));
  own.dequantize(weight);
  EXPECT_TRUE(all_near(decoded, weight, 0));

  const Tensor x = integers(DType::float32, {2, 64}, -9, 9);
  const Tensor bias = integers(DType::float32, {5}, -9, 9);
  const Tensor expected(x.dtype, {2, 5});
  lut_linear({x, own, expected, bias});
  const TileryLutMatmulProblem problem{sizeof problem, 2,         info.n,
                                       info.k,         info.bits, info.group_n,
                                       info.group_k,   nullptr,   info.format};
  EXPECT_OK(tilery_plan_lut_linear(&problem, nullptr, new_plan()));
  const Tensor out(expected.dtype, expected.shape);
  expect_result(tilery_lut_linear, tilery_plan_lut_linear_for,
                {sizeof(TileryLutLinearArgs), c(x), weights, c(out), c(bias)}, out, expected);
  tilery_free_lut_weights(weights);
}

TEST_F(CInterface, EveryPlaneGoesOutAndComesBack) {
  const Tensor blocks = integers(DType::uint8, {2, 3, 144}, 0, 99);
  TileryLutWeights* first = nullptr;
  EXPECT_OK(tilery_lut_from_gguf(c(blocks), "Q4_K", &first));
  auto info = sized<TileryLutWeightsInfo>();
  EXPECT_OK(tilery_describe_lut_weights(first, &info));
  EXPECT_EQ(info.experts, 2);
  EXPECT_EQ(info.format, 2);
  std::deque<Tensor> arrays;
  const auto room_for = [&](const char* name) -> const TileryTensor* {
    TileryTensor plane;
    EXPECT_OK(tilery_describe_lut_plane(first, name, &plane));
    if (plane.dtype == 0) return nullptr;
    const Dims shape(std::span<const int64_t>(plane.shape, plane.rank));
    return c(arrays.emplace_back(static_cast<DType>(plane.dtype - 1), shape));
  };
  const TileryLutPlanes planes{sizeof planes,
                               info.k,
                               info.bits,
                               info.group_n,
                               info.group_k,
                               room_for("codes"),
                               room_for("tables"),
                               room_for("scales"),
                               room_for("subscales"),
                               room_for("mins"),
                               room_for("zeros"),
                               room_for("order")};
  EXPECT_OK(tilery_lut_to_planes(first, &planes));
  EXPECT_EQ(tilery_lut_to_arrays(first, planes.codes, planes.tables, planes.scales),
            TILERY_REFUSED);
  TileryLutWeights* second = nullptr;
  EXPECT_OK(tilery_lut_from_planes(&planes, nullptr, &second));
  const Tensor found(DType::float32, {2, 3, 256});
  const Tensor expected(found.dtype, found.shape);
  EXPECT_OK(tilery_lut_dequantize(second, c(found)));
  lut_from_gguf(blocks, "Q4_K").dequantize(expected);
  EXPECT_TRUE(all_near(found, expected, 0));
  tilery_free_lut_weights(first);
  tilery_free_lut_weights(second);
}

TEST_F(CInterface, Experts) {
  const Tensor weight = integers(DType::float32, {3, 32, 32}, -9, 9);
  const LutWeights own = lut_quantize(weight, 5);
  TileryLutWeights* weights = nullptr;
  EXPECT_OK(tilery_lut_quantize(c(weight), 5, 32, &weights));
  const TileryLutForm form{sizeof form, 5, 32, 32, nullptr};
  const Tensor x = integers(DType::float32, {4, 32}, -1, 1);
  const Tensor bias = integers(DType::float32, {3, 32}, -9, 9);
  const Tensor expected(x.dtype, x.shape);
  const Tensor out(x.dtype, x.shape);

  const Tensor offsets = Tensor(DType::int32, {4}).fill([next = 0]() mutable { return next++; });
  lut_grouped_linear({x, own, offsets, expected, bias});
  const TileryLutGroupedLinearProblem grouped{sizeof grouped, 4, 3, 32, 32, &form};
  EXPECT_OK(tilery_plan_lut_grouped_linear(&grouped, nullptr, new_plan()));
  expect_result(tilery_lut_grouped_linear, tilery_plan_lut_grouped_linear_for,
                {sizeof(TileryLutGroupedLinearArgs), c(x), weights, c(offsets), c(out), c(bias)},
                out, expected);

  const Tensor ids = integers(DType::int32, {4, 2}, -1, 2);
  const Tensor shares = integers(DType::float32, {4, 2}, 1, 3);
  lut_moe({x, ids, shares, own, own, own, expected, Activation::swiglu_oai, 3, bias, {}, bias});
  const TileryLutMoeProblem layer{sizeof layer, 4, 2, 3, 32, 32, &form, &form, &form};
  EXPECT_OK(tilery_plan_lut_moe(&layer, nullptr, new_plan()));
  expect_result(tilery_lut_moe, tilery_plan_lut_moe_for,
                {sizeof(TileryLutMoeArgs), c(x), c(ids), c(shares), weights, weights, weights,
                 c(out), "swiglu_oai", 3, c(bias), nullptr, c(bias)},
                out, expected);
  tilery_free_lut_weights(weights);
}

TEST_F(CInterface, ConvolutionOnAnyGeometry) {
  for_each_seed(12, [&](Random& random) {
    const SparseGeometry g = random_geometry(random);
    const Tensor indices = random_voxels(random, g.spatial_shape);
    auto geometry = sized<TilerySparseGeometry>();
    std::ranges::copy(g.spatial_shape, geometry.spatial_shape);
    std::ranges::copy(g.kernel_size, geometry.kernel_size);
    if (!g.submanifold) std::ranges::copy(g.stride, geometry.stride);
    std::ranges::copy(g.padding, geometry.padding);
    std::ranges::copy(g.dilation, geometry.dilation);
    std::ranges::copy(g.output_padding, geometry.output_padding);
    geometry.submanifold = g.submanifold;
    geometry.transposed = g.transposed;
    const SparseMap own = sparse_map(indices, g);
    TilerySparseMap* map = nullptr;
    EXPECT_OK(tilery_sparse_map(c(indices), &geometry, nullptr, &map));
    auto info = sized<TilerySparseMapInfo>();
    EXPECT_OK(tilery_describe_sparse_map(map, &info));
    EXPECT_EQ(info.num_pairs, own.num_pairs());
    EXPECT_EQ(std::to_array(info.out_shape), own.out_shape());
    EXPECT_TRUE(std::equal(info.out_indices, info.out_indices + 4 * info.num_outputs,
                           static_cast<const int32_t*>(own.out_indices().data)));

    const auto [depth, height, width] = g.kernel_size;
    const Tensor features = integers(DType::float32, {indices.shape[0], 2}, -9, 9);
    const Tensor weight = integers(DType::float32, {3, depth, height, width, 2}, -9, 9);
    const Tensor bias = integers(DType::float32, {3}, -9, 9);
    const Tensor expected(DType::float32, {info.num_outputs, 3});
    sparse_conv3d({features, weight, own, expected, bias, true});
    const TilerySparseConv3dProblem problem{sizeof problem, map, 2, 3, TILERY_FLOAT32};
    EXPECT_OK(tilery_plan_sparse_conv3d(&problem, nullptr, new_plan()));
    const Tensor out(expected.dtype, expected.shape);
    expect_result(tilery_sparse_conv3d, tilery_plan_sparse_conv3d_for,
                  {sizeof(TilerySparseConv3dArgs), c(features), c(weight), map, c(out), c(bias), 1},
                  out, expected);

    TilerySparseMap* inverse = nullptr;
    EXPECT_OK(tilery_invert_sparse_map(map, nullptr, &inverse));
    tilery_free_sparse_map(map);
    const Tensor pooled(out.dtype, {indices.shape[0], 3});
    const Tensor expected_pooled(pooled.dtype, pooled.shape);
    EXPECT_OK(tilery_sparse_max_pool(c(out), inverse, c(pooled), nullptr));
    sparse_max_pool(out, own.inverse(), expected_pooled);
    EXPECT_TRUE(all_near(pooled, expected_pooled, 0));
    tilery_free_sparse_map(inverse);
  });
}

TEST_F(CInterface, PairSlots) {
  const Tensor indices = integers(DType::int32, {5, 4}, 0, 3);
  const Tensor expected(DType::int32, {30});
  const Tensor pairs(DType::int32, {30, 4});
  sparse_conv3d_pairs({indices, {1, 2, 3}, 4, {5, 6, 7}, {1, 1, 2}, {0, 1, 2}, expected, pairs});
  const TilerySparseConv3dPairsProblem problem{sizeof problem, 5, {1, 2, 3}};
  EXPECT_OK(tilery_plan_sparse_conv3d_pairs(&problem, nullptr, new_plan()));
  const Tensor out(expected.dtype, expected.shape);
  const TilerySparseConv3dPairsArgs args{sizeof args, c(indices), c(out),    c(pairs), {1, 2, 3},
                                         4,           {5, 6, 7},  {1, 1, 2}, {0, 1, 2}};
  expect_result(tilery_sparse_conv3d_pairs, tilery_plan_sparse_conv3d_pairs_for, args, out,
                expected);
}

TEST_F(CInterface, TokensGoToTheirExpertsAndBack) {
  const Tensor ids = integers(DType::int64, {9, 2}, -1, 5);
  const Tensor ranks = integers(DType::int32, {5}, 0, 1);
  const Tensor per_rank(DType::int32, {2});
  const Tensor expected(DType::int32, {5});
  const Tensor flags(DType::boolean, {9, 2});
  dispatch_layout({ids, 5, 2, per_rank, expected, flags, true, ranks});
  const TileryDispatchLayoutProblem problem{sizeof problem, 9, 2, 5, 2, 1};
  EXPECT_OK(tilery_plan_dispatch_layout(&problem, nullptr, new_plan()));
  const Tensor counts(expected.dtype, expected.shape);
  const TileryDispatchLayoutArgs layout{sizeof layout, c(ids),   5, 2,       c(per_rank),
                                        c(counts),     c(flags), 1, c(ranks)};
  expect_result(tilery_dispatch_layout, tilery_plan_dispatch_layout_for, layout, counts, expected);

  const Tensor slots(DType::int32, ids.shape);
  const Tensor offsets(DType::int32, {6});
  counts.fill([] { return -1; });
  TileryDispatchSlotsArgs args{sizeof args, c(ids), 5,       c(slots), nullptr, c(offsets),
                               c(counts),   0,      nullptr, 4,        1};
  int64_t most = 0;
  EXPECT_OK(tilery_dispatch_slots_max_rows(&args, &most));
  const Tensor sources = integers(DType::int32, {most}, 0, 0);
  args.sources = c(sources);
  EXPECT_OK(tilery_dispatch_slots(&args, nullptr));
  EXPECT_TRUE(all_near(counts, expected, 0));
  EXPECT_EQ(offsets[1], round_up(static_cast<int64_t>(counts[0]), 4));

  const Tensor x = integers(DType::float32, {9, 1}, 1, 9);
  const Tensor weights = integers(DType::float32, ids.shape, 1, 9);
  const Tensor rows(x.dtype, {most, 1});
  const Tensor out(x.dtype, x.shape);
  EXPECT_OK(tilery_permute(c(x), c(slots), c(sources), c(rows), nullptr));
  EXPECT_OK(tilery_combine(c(rows), c(slots), c(weights), c(out), nullptr));
  const auto gate = [&](int64_t i) { return ids[i] >= 0 && ids[i] < 5 ? weights[i] : 0; };
  for (int64_t i = 0; i < 9; ++i) EXPECT_EQ(out[i], x[i] * (gate(2 * i) + gate(2 * i + 1)));
}

TEST_F(CInterface, RepeatsOnTheCoresOfItsTargetAndTheThreadsThatItIsLent) {
  const Tensor feeds = integers(DType::int64, {2, 100}, 1, 99);
  const Tensor repeats = integers(DType::int32, {2}, 100, 300);
  const Tensor expected(feeds.dtype, {600, 100});
  feeds_repeat({feeds, repeats, 600, expected});
  TileryTarget* target = nullptr;
  EXPECT_OK(tilery_find_target("host", &target));
  EXPECT_OK(tilery_set_target_cores(target, 1, 3));
  const TileryFeedsRepeatProblem problem{sizeof problem, 2, 100, 600, TILERY_INT64};
  EXPECT_OK(tilery_plan_feeds_repeat(&problem, target, new_plan()));
  tilery_free_target(target);
  const Tensor out(expected.dtype, expected.shape);
  expect_result(tilery_feeds_repeat, tilery_plan_feeds_repeat_for,
                {sizeof(TileryFeedsRepeatArgs), c(feeds), c(repeats), 600, c(out)}, out, expected);
  EXPECT_EQ(lent_workers_, 3);

  auto info = sized<TileryPlanInfo>();
  auto tile = sized<TileryTileInfo>();
  EXPECT_OK(tilery_describe_plan(plan_, &info));
  EXPECT_STREQ(info.axes[1], "element");
  EXPECT_OK(tilery_describe_tile(plan_, info.num_tiles - 1, &tile));
  EXPECT_EQ((std::array{tile.core, tile.begin[0], tile.end[0]}), (Size3{2, 400, 600}));
  EXPECT_EQ(tilery_describe_tile(plan_, info.num_tiles, &tile), TILERY_REFUSED);
}

TEST_F(CInterface, AscendRecordsAreMadeDecodedChangedAndChecked) {
  TileryAscendProblem* problem = nullptr;
  TileryTarget* target = nullptr;
  const std::array<int64_t, 2> lens{100, 300};
  EXPECT_OK(tilery_ascend_new_problem(&problem));
  EXPECT_OK(tilery_ascend_put_integer(problem, "q_heads", 7));
  EXPECT_OK(tilery_ascend_put_integers(problem, "q_lens", lens.data(), 2));
  EXPECT_OK(tilery_ascend_put_integers(problem, "kv_lens", lens.data(), 2));
  EXPECT_OK(tilery_ascend_put_number(problem, "scale", 0.25));
  EXPECT_OK(tilery_ascend_put_string(problem, "dtype", "bfloat16"));
  EXPECT_OK(tilery_find_target("Ascend950PR_9579", &target));
  TileryAscendRecord* made = nullptr;
  EXPECT_OK(tilery_ascend_tiling("attention", problem, target, 1, &made));
  auto info = sized<TileryAscendRecordInfo>();
  EXPECT_OK(tilery_ascend_describe_record(made, &info));
  const std::vector list(lens.begin(), lens.end());
  const ascend::Record own = ascend::tiling(
      "attention", {{"q_heads", int64_t{7}}, {"q_lens", list}, {"kv_lens", list}, {"scale", 0.25}},
      find_target("Ascend950PR_9579"));
  EXPECT_TRUE(std::ranges::equal(
      std::span(static_cast<const std::byte*>(info.bytes), info.num_bytes), own.to_bytes()));

  TileryAscendRecord* record = nullptr;
  EXPECT_OK(tilery_ascend_decode("attention", &info, &record));
  int64_t start = 0;
  float scale = 0;
  EXPECT_OK(tilery_ascend_get_field(record, "bnAxisStartIdx", 9, &start));
  EXPECT_OK(tilery_ascend_get_float(record, "scaleValue", &scale));
  EXPECT_EQ(start, own.get("bnAxisStartIdx", 9));
  EXPECT_EQ(scale, 0.25F);
  EXPECT_OK(tilery_ascend_set_field(record, "embed", 0, 64));
  EXPECT_OK(tilery_ascend_set_float(record, "scaleValue", 1));
  TileryFindings* findings = nullptr;
  EXPECT_OK(tilery_ascend_check("attention", problem, target, record, &findings));
  EXPECT_EQ(tilery_num_findings(findings), 2);
  EXPECT_STREQ(tilery_finding_kind(findings, 1), "invalid");
  EXPECT_STREQ(tilery_finding_message(findings, 0), "embed is 64, but the problem has 128");
  EXPECT_EQ(tilery_finding_message(findings, 2), nullptr);
  tilery_free_findings(findings);
  tilery_ascend_free_record(record);
  tilery_ascend_free_record(made);
  tilery_ascend_free_problem(problem);
  tilery_free_target(target);
}

TEST_F(CInterface, AscendProblemsTakeTensorsAndListsOfStrings) {
  TileryAscendProblem* problem = nullptr;
  TileryTarget* target = nullptr;
  TileryAscendRecord* record = nullptr;
  EXPECT_OK(tilery_find_target("MC62CM12AA", &target));
  EXPECT_OK(tilery_ascend_new_problem(&problem));
  const std::array<int64_t, 2> shape{32, 64};
  const std::array names{"int8", "ND"};
  EXPECT_OK(tilery_ascend_put_strings(problem, "x1", names.data(), 2));
  EXPECT_EQ(tilery_ascend_tiling("lut_matmul", problem, target, 1, &record), TILERY_REFUSED);
  EXPECT_STREQ(tilery_last_error(),
               "lut_matmul: x1 is a list of strings, but must be a {dtype, shape}");

  EXPECT_OK(tilery_ascend_put_tensor(problem, "x1", "int8", shape.data(), 2, "NZ"));
  EXPECT_OK(tilery_ascend_put_tensor(problem, "x2", "int4", shape.data(), 2, nullptr));
  EXPECT_EQ(tilery_ascend_tiling("lut_matmul", problem, target, 1, &record), TILERY_REFUSED);
  EXPECT_TRUE(std::string(tilery_last_error()).starts_with("lut_matmul: x1 is int8 [32, 64] NZ"));
  EXPECT_EQ(tilery_set_target_memory(target, "l9", 0), TILERY_REFUSED);
  EXPECT_OK(tilery_set_target_memory(target, "l1", 0));
  EXPECT_EQ(tilery_ascend_tiling("lut_matmul", problem, target, 1, &record), TILERY_REFUSED);
  EXPECT_NE(std::strstr(tilery_last_error(), "has 0 bytes of l1"), nullptr);
  tilery_ascend_free_problem(problem);
  tilery_free_target(target);
}

}  // namespace
}  // namespace tilery::test
