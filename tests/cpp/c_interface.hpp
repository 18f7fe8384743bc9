// What the tests of the C interface share.
#pragma once

#include <deque>

#include "support.hpp"
#include "tilery/tilery.h"

namespace tilery::test {

#define EXPECT_OK(call) EXPECT_EQ(call, TILERY_OK) << tilery_last_error()

template <class Struct>
Struct sized() {
  Struct blank{};
  blank.struct_size = sizeof blank;
  return blank;
}

class CInterface : public testing::Test {
 protected:
  void TearDown() override { tilery_free_plan(plan_); }

  static int64_t c(DType dtype) { return static_cast<int64_t>(dtype) + 1; }

  TileryTensor* c(const std::optional<TensorView>& view) {
    if (!view) return nullptr;
    auto& [tensor, strides] = tensors_.emplace_back(TileryTensor{}, view->strides);
    tensor = {const_cast<void*>(view->data), c(view->dtype), view->rank(), {}, strides.begin(), 0};
    std::ranges::copy(view->shape, tensor.shape);
    return &tensor;
  }

  TileryTensor* lengths(const std::optional<std::span<const int64_t>>& list) {
    return list ? c(TensorView(list->data(), DType::int64, {std::ssize(*list)})) : nullptr;
  }

  Tensor integers(DType dtype, const Dims& shape, int64_t low, int64_t high) {
    return Tensor(dtype, shape).fill([&] { return random_.between(low, high); });
  }

  TileryPlan** new_plan() {
    tilery_free_plan(plan_);
    return &plan_;
  }

  // Runs with no plan, with one made from the arguments, and then with the latest one, a
  // workspace and lent threads.
  template <class Args>
  void expect_result(TileryStatus (*call)(const TileryPlan*, const Args*, const TileryContext*),
                     TileryStatus (*plan_for)(const Args*, const TileryTarget*, TileryPlan**),
                     const Args& args, const Tensor& out, const Tensor& expected) {
    EXPECT_OK(call(nullptr, &args, nullptr));
    EXPECT_TRUE(all_near(out, expected, 0));

    TileryPlan* fitted = nullptr;
    EXPECT_OK(plan_for(&args, nullptr, &fitted));
    EXPECT_NE(fitted, nullptr);
    out.fill([] { return 1; });
    EXPECT_OK(call(fitted, &args, nullptr));
    EXPECT_TRUE(all_near(out, expected, 0));
    tilery_free_plan(fitted);
    const auto blank = sized<Args>();
    EXPECT_EQ(plan_for(&blank, nullptr, &fitted), TILERY_REFUSED);

    TileryFindings* findings = nullptr;
    EXPECT_OK(tilery_check(plan_, &findings));
    EXPECT_EQ(tilery_num_findings(findings), 0);
    tilery_free_findings(findings);
    auto info = sized<TileryPlanInfo>();
    EXPECT_OK(tilery_describe_plan(plan_, &info));
    const Tensor workspace(DType::uint8, {info.workspace_bytes});
    auto context = sized<TileryContext>();
    context.workspace = workspace.data;
    context.workspace_bytes = info.workspace_bytes;
    context.pool = &lent_workers_;
    context.concurrency = 5;
    context.run_workers = [](void* count, int workers, TileryTask task, void* state) {
      *static_cast<int*>(count) = workers;
      while (workers-- > 0) task(state, workers);
    };
    out.fill([] { return 1; });
    EXPECT_OK(call(plan_, &args, &context));
    EXPECT_TRUE(all_near(out, expected, 0));
    --context.workspace_bytes;
    EXPECT_EQ(call(plan_, &args, &context), TILERY_REFUSED);
  }

  Random random_{0};
  TileryPlan* plan_ = nullptr;
  int lent_workers_ = 0;
  std::deque<std::pair<TileryTensor, Dims>> tensors_;
};

}  // namespace tilery::test
