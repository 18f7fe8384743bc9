// The C calls that make or describe targets, tilings, voxels, weights and Ascend's records.
#include "c_interface.hpp"

namespace tilery::test {
namespace {

TEST_F(CInterface, EveryNamedTargetIsDescribedAndMadeAgain) {
  int64_t count = 0;
  for (; tilery_target_name(count) != nullptr; ++count) {
    std::array<TileryTarget*, 2> targets{};
    auto info = sized<TileryTargetInfo>();
    EXPECT_OK(tilery_find_target(tilery_target_name(count), targets.data()));
    EXPECT_OK(tilery_describe_target(targets[0], &info));
    EXPECT_OK(tilery_new_target(&info, &targets[1]));
    tilery_free_target(targets[0]);
    EXPECT_OK(tilery_describe_target(targets[1], &info));
    const Target own = find_target(tilery_target_name(count));
    EXPECT_EQ(std::tuple(info.name, info.cores, info.vector_cores, info.features, info.isa),
              std::tuple(own.name, own.cores, own.vector_cores, own.features, own.isa));
    ASSERT_EQ(info.num_memories, std::ssize(own.memories));
    EXPECT_EQ(info.memory_bytes[1], own.bytes_of(info.memory_names[1]));
    tilery_free_target(targets[1]);
  }
  EXPECT_EQ(count, std::ssize(target_names()) + std::ssize(gpu_target_names()));
  EXPECT_EQ(tilery_dtype_size(TILERY_BFLOAT16), 2);
  EXPECT_STREQ(tilery_dtype_name(TILERY_BFLOAT16), "bfloat16");
  EXPECT_EQ(tilery_dtype_name(0), nullptr);
}

std::string first_kind(const TileryTiling* tiling) {
  TileryFindings* findings = nullptr;
  EXPECT_OK(tilery_check_tiling(tiling, &findings));
  std::string kind = tilery_num_findings(findings) > 0 ? tilery_finding_kind(findings, 0) : "";
  tilery_free_findings(findings);
  return kind;
}

TEST_F(CInterface, APlansTilingIsCopiedPartByPartAndChecked) {
  const int64_t length = 700;
  auto problem = sized<TileryAttentionProblem>();
  problem.num_requests = problem.q_heads = problem.kv_heads = problem.causal = 1;
  problem.q_lens = problem.kv_lens = &length;
  problem.head_dim = 128;
  problem.dtype = TILERY_BFLOAT16;
  TileryTarget* target = nullptr;
  EXPECT_OK(tilery_find_target("Ascend910B1", &target));
  EXPECT_OK(tilery_plan_attention(&problem, target, new_plan()));
  tilery_free_target(target);

  TileryTiling* planned = nullptr;
  TileryTiling* own = nullptr;
  auto info = sized<TileryTilingInfo>();
  EXPECT_OK(tilery_tiling_of_plan(plan_, &planned));
  EXPECT_STREQ(tilery_tiling_kernel(planned, 0), "ascend.blocks");
  EXPECT_EQ(tilery_tiling_kernel(planned, 1), nullptr);
  EXPECT_OK(tilery_describe_tiling(planned, &info));
  EXPECT_OK(tilery_tiling_target(planned, &target));
  EXPECT_OK(tilery_new_tiling(&info, target, &own));
  EXPECT_OK(tilery_add_kernel(own, "first"));
  EXPECT_OK(tilery_add_kernel(own, "second"));
  EXPECT_STREQ(tilery_tiling_kernel(own, 0), "first");
  EXPECT_STREQ(tilery_tiling_kernel(own, 1), "second");
  auto region = sized<TileryRegionInfo>();
  EXPECT_OK(tilery_tiling_region(planned, 0, &region));
  EXPECT_EQ(region.banded, 1);
  EXPECT_OK(tilery_add_region(own, &region));
  EXPECT_EQ(first_kind(own), "gap");
  double cost = 0;
  for (int64_t i = 0; i < info.num_tiles; ++i) {
    auto tile = sized<TileryTileInfo>();
    EXPECT_OK(tilery_tiling_tile(planned, i, &tile));
    EXPECT_OK(tilery_add_tile(own, &tile));
    cost += tile.core == 0 ? tile.cost : 0;
  }
  EXPECT_EQ(first_kind(own), "");
  std::vector<double> loads(info.cores);
  EXPECT_OK(tilery_core_loads(own, loads.data(), info.cores));
  EXPECT_EQ(loads[0], cost);
  EXPECT_EQ(tilery_core_loads(own, loads.data(), 1), TILERY_REFUSED);

  auto buffer = sized<TileryBufferInfo>();
  EXPECT_EQ(tilery_tiling_buffer(planned, info.num_buffers, &buffer), TILERY_REFUSED);
  EXPECT_OK(tilery_tiling_buffer(planned, 0, &buffer));
  buffer.copies = 1 << 20;
  EXPECT_OK(tilery_add_buffer(own, &buffer));
  EXPECT_EQ(first_kind(own), "overflow");
  tilery_free_target(target);
  tilery_free_tiling(own);
  tilery_free_tiling(planned);
}

TEST_F(CInterface, Voxelize) {
  const Tensor points = integers(DType::float32, {200, 4}, -1, 5);
  const Voxels own = voxelize({points, {2, 2, 1}, {}, {4, 6, 5}, VoxelReduce::sum, 2, 9});
  const TileryVoxelizeArgs args{sizeof args, c(points),        {2, 2, 1}, {},
                                {4, 6, 5},   TILERY_VOXEL_SUM, 2,         9};
  TileryVoxels* voxels = nullptr;
  auto info = sized<TileryVoxelsInfo>();
  EXPECT_OK(tilery_voxelize(&args, &voxels));
  EXPECT_OK(tilery_describe_voxels(voxels, &info));
  ASSERT_EQ(info.num_voxels, 9);
  EXPECT_EQ(std::vector(info.features, info.features + 36), own.features);
  EXPECT_EQ(std::vector(info.indices, info.indices + 36), own.indices);
  EXPECT_EQ(std::vector(info.counts, info.counts + 9), own.counts);
  EXPECT_EQ(std::vector(info.point_voxels, info.point_voxels + 200), own.point_voxels);
  EXPECT_EQ(std::tuple(std::to_array(info.spatial_shape), info.dropped),
            std::tuple(own.spatial_shape, own.dropped));
  tilery_free_voxels(voxels);
}

TEST_F(CInterface, ASourceOfFloatsHasGroupsOf32UnlessItSays) {
  const Tensor weight = integers(DType::float32, {3, 64}, -9, 9);
  auto source = sized<TileryLutSource>();
  source.weight = c(weight);
  source.bits = 4;
  for (const auto& [given, wanted] : {std::pair{0, 32}, std::pair{64, 64}}) {
    source.group_k = given;
    TileryLutWeights* weights = nullptr;
    auto info = sized<TileryLutWeightsInfo>();
    EXPECT_OK(tilery_lut_from_source(&source, nullptr, &weights));
    EXPECT_OK(tilery_describe_lut_weights(weights, &info));
    EXPECT_EQ(info.group_k, wanted);
    tilery_free_lut_weights(weights);
  }
}

TEST_F(CInterface, AnExpertGoesBackToItsBlocksAndGivesSomeOfItsRows) {
  const Tensor blocks = integers(DType::uint8, {2, 3, 18}, 1, 60);
  auto source = sized<TileryLutSource>();
  TileryLutWeights* weights = nullptr;
  EXPECT_EQ(tilery_lut_from_source(&source, nullptr, &weights), TILERY_REFUSED);
  source.blocks = c(blocks);
  source.type = "Q4_0";
  EXPECT_OK(tilery_lut_from_source(&source, nullptr, &weights));
  const Tensor again(DType::uint8, blocks.shape);
  EXPECT_OK(tilery_lut_to_gguf(weights, "Q4_0", c(again)));
  EXPECT_TRUE(all_near(again, blocks, 0));

  TileryLutWeights* expert = nullptr;
  EXPECT_OK(tilery_lut_expert(weights, 1, &expert));
  const Tensor rows = integers(DType::int32, {5}, 0, 2);
  const std::array values{Tensor(DType::float32, {5, 32}), Tensor(DType::float32, {5, 32})};
  lut_from_gguf(blocks, "Q4_0").expert(1).dequantize_rows(rows, values[0]);
  EXPECT_OK(tilery_lut_dequantize_rows(expert, c(rows), c(values[1])));
  EXPECT_TRUE(all_near(values[1], values[0], 0));
  auto info = sized<TileryLutWeightsInfo>();
  EXPECT_OK(tilery_describe_lut_weights(expert, &info));
  EXPECT_EQ(std::pair(info.table_range[0], info.table_range[1]),
            std::pair(int64_t{-8}, int64_t{7}));
  tilery_free_lut_weights(expert);
  tilery_free_lut_weights(weights);

  std::vector<std::string_view> types;
  while (const char* type = tilery_lut_gguf_type(std::ssize(types))) types.emplace_back(type);
  EXPECT_EQ(types, lut_gguf_types());
}

TEST_F(CInterface, AnAscendRecordIsExpandedAndItsFieldsAndOutputsAreListed) {
  TileryTarget* chip = nullptr;
  TileryAscendProblem* problem = nullptr;
  TileryAscendProblem* outputs = nullptr;
  TileryAscendRecord* record = nullptr;
  TileryAscendExpansion* expansion = nullptr;
  const std::vector<int64_t> shape{100, 7168};
  EXPECT_OK(tilery_find_target("Ascend910B1", &chip));
  EXPECT_OK(tilery_ascend_new_problem(&problem));
  EXPECT_OK(tilery_ascend_put_integers(problem, "feeds_shape", shape.data(), 2));
  EXPECT_OK(tilery_ascend_put_integer(problem, "output_feeds_size", 4096));
  auto value = sized<TileryAscendValueInfo>();
  EXPECT_OK(tilery_ascend_describe_value(problem, 1, 0, &value));
  EXPECT_STREQ(value.key, "output_feeds_size");
  EXPECT_EQ(value.kind, TILERY_ASCEND_INTEGER);
  EXPECT_EQ(*value.integers, 4096);
  EXPECT_OK(tilery_ascend_outputs("feeds_repeat", problem, &outputs));
  EXPECT_EQ(tilery_ascend_num_keys(outputs), 1);
  EXPECT_OK(tilery_ascend_describe_value(outputs, 0, 0, &value));
  EXPECT_EQ(value.kind, TILERY_ASCEND_TENSOR);
  EXPECT_EQ(std::vector(value.integers, value.integers + value.count),
            (std::vector<int64_t>{4096, 7168}));

  EXPECT_OK(tilery_ascend_tiling("feeds_repeat", problem, chip, 1, &record));
  auto info = sized<TileryAscendRecordInfo>();
  EXPECT_OK(tilery_ascend_describe_record(record, &info));
  EXPECT_STREQ(info.op, "feeds_repeat");
  const ascend::Record blank(info.op);
  ASSERT_EQ(info.num_fields, std::ssize(blank.fields()));
  auto field = sized<TileryAscendFieldInfo>();
  EXPECT_OK(tilery_ascend_describe_field(record, info.num_fields - 1, &field));
  EXPECT_EQ(field.offset, blank.field(field.name).offset);

  EXPECT_OK(tilery_ascend_expand("feeds_repeat", problem, chip, record, &expansion));
  auto walked = sized<TileryAscendExpansionInfo>();
  EXPECT_OK(tilery_ascend_describe_expansion(expansion, &walked));
  EXPECT_EQ(tilery_num_findings(walked.findings), 0);
  EXPECT_GT(tilery_ascend_num_keys(walked.problem), 0);
  auto tiling = sized<TileryTilingInfo>();
  EXPECT_OK(tilery_describe_tiling(walked.tiling, &tiling));
  EXPECT_GE(tiling.num_tiles, info.block_dim);
  tilery_ascend_free_expansion(expansion);
  tilery_ascend_free_record(record);
  tilery_ascend_free_problem(outputs);
  tilery_ascend_free_problem(problem);
  tilery_free_target(chip);
}

TEST_F(CInterface, AscendsOperandsArePackedAndUnpacked) {
  using Convert = TileryStatus (*)(const TileryAscendOperandArgs*);
  const auto round_trip = [&](Convert pack, Convert unpack, const Tensor& plain,
                              const Tensor& expected) {
    const Tensor packed(expected.dtype, expected.shape);
    const Tensor back(plain.dtype, plain.shape);
    TileryAscendOperandArgs args{sizeof args, c(plain), c(packed), 2, nullptr};
    EXPECT_OK(pack(&args));
    EXPECT_TRUE(all_near(packed, expected, 0));
    args.plain = c(back);
    EXPECT_OK(unpack(&args));
    EXPECT_TRUE(all_near(back, plain, 0));
  };
  TileryTensor form{};
  int64_t bytes = 0;
  EXPECT_OK(tilery_ascend_nz_shape(5, 20, 2, &form));
  EXPECT_OK(tilery_ascend_table_bytes(2, &bytes));
  const Tensor codes = integers(DType::uint8, {5, 20}, 0, 3);
  const Tensor x2(DType::uint8, Dims(std::span(form.shape, form.rank)));
  ascend::pack_codes(codes, 2, x2);
  round_trip(tilery_ascend_pack_codes, tilery_ascend_unpack_codes, codes, x2);
  const Tensor tables = integers(DType::int8, {2, 3, 4}, -8, 7);
  const Tensor x2_table(DType::int8, {2, 3 * bytes});
  ascend::pack_tables(tables, 2, x2_table);
  round_trip(tilery_ascend_pack_tables, tilery_ascend_unpack_tables, tables, x2_table);
  const Tensor scales = integers(DType::float32, {5}, 1, 99);
  const Tensor words(DType::int64, {5});
  ascend::pack_scales(scales, std::nullopt, words);
  round_trip(tilery_ascend_pack_scales, tilery_ascend_unpack_scales, scales, words);
}

}  // namespace
}  // namespace tilery::test
