// The rules of the border between C and C++: layouts, errors, and structs of other releases.
#include <cstring>
#include <thread>

#include "c_interface.hpp"

namespace tilery::test {
namespace {

// Programs that were built long ago count on these. A new member goes after the last.
static_assert(sizeof(TileryTensor) == 104 && offsetof(TileryTensor, device) == 96);
static_assert(offsetof(TileryContext, concurrency) == 48);
static_assert(offsetof(TileryPlanInfo, axes) == 48);
static_assert(offsetof(TileryTileInfo, cost) == 144);
static_assert(offsetof(TileryAttentionProblem, max_queries) == 104);
static_assert(offsetof(TileryAttentionArgs, v_scale) == 144);
static_assert(offsetof(TileryAppendKvArgs, fixed_scales) == 80);
static_assert(offsetof(TileryLutWeightsInfo, device) == 64);
static_assert(offsetof(TileryLutMatmulProblem, group_k) == 48);
static_assert(offsetof(TileryLutMatmulArgs, offset) == 48);
static_assert(offsetof(TileryLutLinearArgs, bias) == 32);
static_assert(offsetof(TileryLutPlanes, order) == 88);
static_assert(offsetof(TileryLutGroupedLinearArgs, bias) == 40);
static_assert(offsetof(TileryLutMoeArgs, down_bias) == 96);
static_assert(offsetof(TilerySparseGeometry, output_padding) == 144);
static_assert(offsetof(TilerySparseMapInfo, device) == 56);
static_assert(offsetof(TilerySparseConv3dProblem, dtype) == 32);
static_assert(offsetof(TilerySparseConv3dArgs, relu) == 48);
static_assert(offsetof(TilerySparseConv3dPairsProblem, kernel_size) == 16);
static_assert(offsetof(TilerySparseConv3dPairsArgs, padding) == 112);
static_assert(offsetof(TileryDispatchLayoutProblem, uneven) == 40);
static_assert(offsetof(TileryDispatchLayoutArgs, expert_ranks) == 64);
static_assert(offsetof(TileryDispatchSlotsArgs, ignore_invalid) == 80);
static_assert(offsetof(TileryFeedsRepeatProblem, dtype) == 32);
static_assert(offsetof(TileryFeedsRepeatArgs, out) == 32);
static_assert(offsetof(TileryAscendRecordInfo, num_bytes) == 40);

TEST_F(CInterface, ErrorsHaveTheirTextFromCppAndStayOnTheirThread) {
  TileryFeedsRepeatProblem problem{sizeof problem, 1, 1, 1, TILERY_INT8};
  EXPECT_OK(tilery_plan_feeds_repeat(&problem, nullptr, new_plan()));
  problem.rows = -1;
  EXPECT_EQ(tilery_plan_feeds_repeat(&problem, nullptr, new_plan()), TILERY_REFUSED);
  EXPECT_EQ(plan_, nullptr);
  std::jthread([] {
    EXPECT_STREQ(tilery_last_error(), "");
    EXPECT_EQ(tilery_feeds_repeat(nullptr, nullptr, nullptr), TILERY_REFUSED);
    EXPECT_STREQ(tilery_last_error(), "feeds_repeat: args is null");
  }).join();
  EXPECT_EQ(tilery_last_error(), refusal([] { plan_feeds_repeat({-1, 1, 1, DType::int8}); }));
}

TEST_F(CInterface, FailuresThatAreNoRefusalsHaveTheirOwnStatus) {
  const Tensor one = integers(DType::float32, {1}, 1, 1);
  TileryLutWeights* weights = nullptr;
  const TensorView vast(one.data, one.dtype, {1 << 30, 1 << 22}, {0, 0});
  const Tensor table = integers(DType::int8, {1, 1, 16}, 0, 0);
  TileryTensor* codes = c(vast);
  codes->dtype = TILERY_UINT8;
  EXPECT_EQ(tilery_lut_pack(codes, c(table), nullptr, 4, kInt64Max, kInt64Max, &weights),
            TILERY_OUT_OF_MEMORY)
      << tilery_last_error();

  const Tensor x(DType::float32, {2, 1 << 16});
  const Tensor out(x.dtype, x.shape);
  const std::array<int32_t, 2> rows{0, 1};
  auto context = sized<TileryContext>();
  context.concurrency = 2;
  context.run_workers = [](void*, int, TileryTask, void*) { throw std::runtime_error("no pool"); };
  EXPECT_EQ(tilery_permute(c(x), c(TensorView(rows.data(), DType::int32, {2, 1})),
                           c(TensorView(rows.data(), DType::int32, {2})), c(out), &context),
            TILERY_UNEXPECTED);
  EXPECT_STREQ(tilery_last_error(), "permute: no pool");
}

// Each was found by a fuzzer, and shows under UBSan.
TEST_F(CInterface, EmptyTensorsMayBeNullAndAbsurdOnesAreRefusedBeforeTheyAreMeasured) {
  const TensorView no_codes(nullptr, DType::uint8, {3, 0}, {-2, 1});
  const TensorView no_tables(nullptr, DType::int8, {1, 0, 2});
  TileryLutWeights* weights = nullptr;
  EXPECT_OK(tilery_lut_pack(c(no_codes), c(no_tables), nullptr, 1, 3, 1, &weights));
  tilery_free_lut_weights(weights);

  const Tensor k(DType::float32, {1, 1, 1, 1});
  const Tensor cache(k.dtype, k.shape);
  const auto append = [&](const Dims& shape, const Dims& strides) {
    return refusal([&] { append_kv({k, {k.data, k.dtype, shape, strides}, cache, cache}); });
  };
  EXPECT_NE(append({kInt64Max, 1, 1, 1}, {kInt64Max, 1, 1, 1}), "");
  EXPECT_NE(append(k.shape, {kInt64Max, 1, 1, 1}).find("past 2^56"), std::string::npos);
  EXPECT_NE(append({0, kInt64Max, 1, 1}, {0, 0, 1, 1}).find("past 2^56"), std::string::npos);
}

// A step for each column would take most of an hour under the sanitizers.
TEST_F(CInterface, WeightsWithNoDepthCostNothingHoweverManyTheirColumns) {
  const Dims shape{kInt32Max, 0};
  const MutableTensorView floats(nullptr, DType::float32, shape);
  const LutWeights weights = lut_quantize(floats, 4);
  EXPECT_EQ(weights.n(), kInt32Max);
  weights.dequantize(floats);
  weights.to_arrays(
      {{nullptr, DType::uint8, shape},
       {nullptr, DType::int8, {ceil_div(kInt32Max, weights.group().n), 0, 16}},
       MutableTensorView(nullptr, weights.scale_dtype().value_or(floats.dtype), shape)});
}

TEST_F(CInterface, ADeviceReachesTheOperator) {
  const Tensor feeds = integers(DType::int32, {1}, 1, 1);
  const Tensor out(feeds.dtype, feeds.shape);
  TileryTensor* repeats = c(feeds);
  repeats->device = TILERY_CUDA(3);
  const TileryFeedsRepeatArgs args{sizeof args, c(feeds), repeats, 1, c(out)};
  EXPECT_EQ(tilery_feeds_repeat(nullptr, &args, nullptr), TILERY_REFUSED);
  EXPECT_NE(std::strstr(tilery_last_error(), "cuda:3"), nullptr) << tilery_last_error();
}

TEST_F(CInterface, StructsFromEarlierAndLaterReleasesWork) {
  // An earlier struct lacks `uneven`, and here ends where memory does.
  const std::array<int64_t, 5> earlier{40, 8, 2, 6, 3};
  const Tensor last_words(DType::int64, {5});
  std::ranges::copy(earlier, static_cast<int64_t*>(last_words.data));
  const auto* short_problem = static_cast<const TileryDispatchLayoutProblem*>(last_words.data);
  EXPECT_OK(tilery_plan_dispatch_layout(short_problem, nullptr, new_plan()));
  EXPECT_OK(tilery_describe_plan(plan_, static_cast<TileryPlanInfo*>(last_words.data)));
  EXPECT_EQ(last_words[0], 40);
  EXPECT_EQ(last_words[4], 1) << "num_tiles";

  struct {
    TileryPlanInfo info;
    int64_t added;
  } later_info{sized<TileryPlanInfo>(), 7};
  later_info.info.struct_size = sizeof later_info;
  EXPECT_OK(tilery_describe_plan(plan_, &later_info.info));
  EXPECT_EQ(later_info.added, 0);

  struct {
    TileryDispatchLayoutProblem problem;
    int64_t added;
  } later{{sizeof later, 8, 2, 6, 3, 0}, 0};
  EXPECT_OK(tilery_plan_dispatch_layout(&later.problem, nullptr, new_plan()));
  later.added = 1;
  EXPECT_EQ(tilery_plan_dispatch_layout(&later.problem, nullptr, new_plan()), TILERY_REFUSED);
  EXPECT_NE(std::strstr(tilery_last_error(), "newer than this library"), nullptr);
  later.problem.struct_size = 0;
  EXPECT_EQ(tilery_plan_dispatch_layout(&later.problem, nullptr, new_plan()), TILERY_REFUSED);
  EXPECT_NE(std::strstr(tilery_last_error(), "struct_size 0"), nullptr);
}

}  // namespace
}  // namespace tilery::test
