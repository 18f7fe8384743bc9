// Results keep their bits on many threads, when one of those falls behind, and when plans are
// shared.
#include <atomic>
#include <csignal>
#include <cstring>
#include <latch>
#include <thread>
#include <utility>

#include "support.hpp"

namespace tilery::test {
namespace {

constexpr int kThreads = 64;

// One thread keeps losing its core, wherever it is, to a signal handler that sleeps.
class OneSlowed final : public Executor {
 public:
  OneSlowed() {
    usual_ = std::signal(SIGUSR1, [](int) {
      constexpr timespec kNap{0, 2'000'000};
      nanosleep(&kNap, nullptr);
    });
  }
  ~OneSlowed() override { std::signal(SIGUSR1, usual_); }

  int concurrency() const override { return kThreads; }

  void run(int workers, Task task, void* state) override {
    most_workers = std::max(most_workers, workers);
    std::atomic<bool> done = false;
    std::latch start(workers);
    std::vector<std::jthread> threads;
    for (int worker = 0; worker < workers; ++worker) {
      threads.emplace_back([&, worker] {
        start.arrive_and_wait();
        task(state, worker);
        if (worker == workers - 1) done = true;
      });
    }
    // The last to arrive is the first to run, and so is sure to get some of the work.
    while (!done) {
      pthread_kill(threads.back().native_handle(), SIGUSR1);
      std::this_thread::sleep_for(std::chrono::microseconds(2100));
    }
  }

  int most_workers = 0;

 private:
  void (*usual_)(int);
};

// Noise, in a block of prime length that is repeated: drawing every value would be the slow part.
Tensor noise(DType dtype, const Dims& shape, int64_t low = 0, int64_t high = 0) {
  Random random(0);
  const Tensor block = Tensor(dtype, {1009}).fill([&] {
    return low == high ? random.normal() : static_cast<double>(random.between(low, high));
  });
  const Tensor tensor(dtype, shape);
  for (int64_t i = 0, width = size_of(dtype); i < tensor.size(); i += block.size()) {
    std::memcpy(static_cast<std::byte*>(tensor.data) + i * width, block.data,
                lesser(block.size(), tensor.size() - i) * width);
  }
  return tensor;
}

// `args_for` gives the call's arguments, for an output like `alone`.
template <class Planner, class ArgsFor>
void expect_same_bits(const Planner& planner, const Tensor& alone, const ArgsFor& args_for) {
  const auto plan_for = [&](int64_t cores) {
    Target target = host_target();
    target.cores = target.vector_cores = cores;
    return planner(problem_of(args_for(alone)), target);
  };
  const auto run_and_compare = [&](const Plan& plan, const Tensor& out, Executor* executor) {
    const Tensor workspace(DType::uint8, {plan.workspace_bytes()});
    run(plan, args_for(out),
        {std::span(static_cast<std::byte*>(workspace.data), workspace.size()), executor});
    EXPECT_EQ(std::memcmp(out.data, alone.data, out.size() * size_of(out.dtype)), 0);
  };
  const Plan narrow = plan_for(1);
  run_checked(narrow, args_for(alone));
  OneSlowed slowed;
  run_and_compare(plan_for(kThreads), Tensor(alone.dtype, alone.shape), &slowed);
  EXPECT_EQ(slowed.most_workers, kThreads);

  const auto share_the_plan = [&] {
    run_and_compare(narrow, Tensor(alone.dtype, alone.shape), nullptr);
  };
  const std::array<std::jthread, 2> callers{std::jthread(share_the_plan),
                                            std::jthread(share_the_plan)};
}

TEST(Threads, Attention) {
  const std::array<int64_t, 3> q_lens{1, 40, 1};
  const std::array<int64_t, 3> kv_lens{9000, 1000, 4000};
  const Tensor q = noise(DType::float32, {42, 8, 40});
  const Tensor kv = noise(DType::float32, {14000, 2, 40});
  expect_same_bits(plan_attention, Tensor(q.dtype, q.shape), [&](const Tensor& out) {
    return AttentionArgs{.q = q,
                         .k = kv,
                         .v = kv,
                         .out = out,
                         .q_lens = q_lens,
                         .kv_lens = kv_lens,
                         .causal = Causal::bottom_right};
  });
}

TEST(Threads, Matmul) {
  const Tensor codes = noise(DType::uint8, {2048, 1024}, 0, 15);
  const Tensor tables = noise(DType::int8, {8, 8, 16}, -99, 99);
  const LutWeights exact = lut_pack(codes, tables, 4, {256, 128});
  const Tensor bytes = noise(DType::int8, {16, 1024}, -99, 99);
  expect_same_bits(plan_lut_matmul, Tensor(DType::int32, {16, 2048}),
                   [&](const Tensor& out) { return LutMatmulArgs{bytes, exact, out}; });

  const LutWeights scaled =
      lut_pack(codes, tables, 4, {256, 128}, noise(DType::float32, {2048, 8}));
  const Tensor x = noise(DType::float32, {16, 1024});
  expect_same_bits(plan_lut_linear, Tensor(x.dtype, {16, 2048}),
                   [&](const Tensor& out) { return LutLinearArgs{x, scaled, out}; });
}

TEST(Threads, Convolution) {
  constexpr int32_t kVoxels = 25'000;
  std::vector<std::array<int32_t, 4>> voxels(kVoxels);
  for (int32_t i = 0; i < kVoxels; ++i) voxels[i] = {0, 0, i / 70, i % 70};
  const TensorView indices(voxels.data(), DType::int32, {kVoxels, 4});
  const SparseGeometry geometry{
      .spatial_shape = {1, 400, 70}, .kernel_size = {1, 3, 3}, .submanifold = true};
  const SparseMap map = [&] {
    OneSlowed slowed;
    return sparse_map(indices, geometry, {.executor = &slowed});
  }();
  EXPECT_EQ(map.num_pairs(), sparse_map(indices, geometry).num_pairs());
  const Tensor features = noise(DType::float32, {kVoxels, 3});
  const Tensor weight = noise(DType::float32, {5, 1, 3, 3, 3});
  expect_same_bits(plan_sparse_conv3d, Tensor(DType::float32, {kVoxels, 5}),
                   [&](const Tensor& out) { return SparseConv3dArgs{features, weight, map, out}; });
}

// A pool whose caller helps out while it waits, and so runs other jobs inside a call.
class Helping final : public Executor {
 public:
  int concurrency() const override { return 4; }

  void run(int workers, Task task, void* state) override {
    for (int worker = 0; worker < workers; ++worker) {
      task(state, worker);
      // It needs more workspace than the call that it interrupts.
      const Tensor points = noise(DType::float32, {200'000, 3});
      jobs += voxelize({points, {1, 1, 1}, {-9, -9, -9}, {9, 9, 9}}).dropped == 0 ? 1 : 0;
    }
  }

  int jobs = 0;
};

TEST(Threads, ACallInsideACallHasItsOwnWorkspace) {
  constexpr int32_t kVoxels = 25'000;
  std::vector<std::array<int32_t, 4>> voxels(kVoxels);
  for (int32_t i = 0; i < kVoxels; ++i) voxels[i] = {0, 0, i % 400, i / 400};
  const TensorView indices(voxels.data(), DType::int32, {kVoxels, 4});
  const SparseGeometry geometry{
      .spatial_shape = {1, 400, 70}, .kernel_size = {1, 3, 3}, .submanifold = true};
  Helping pool;
  const SparseMap map = sparse_map(indices, geometry, {.executor = &pool});
  EXPECT_GT(std::exchange(pool.jobs, 0), 0);

  const Tensor features = noise(DType::float32, {kVoxels, 16});
  const Tensor nested(features.dtype, features.shape);
  const Tensor alone(features.dtype, features.shape);
  sparse_max_pool(features, map, nested, {.executor = &pool});
  EXPECT_GT(pool.jobs, 0);
  sparse_max_pool(features, sparse_map(indices, geometry), alone);
  EXPECT_EQ(std::memcmp(nested.data, alone.data, alone.size() * sizeof(float)), 0);
}

TEST(Threads, Layout) {
  const Tensor ids = noise(DType::int32, {64'000, 16}, -1, 63);
  expect_same_bits(plan_dispatch_layout, Tensor(DType::int32, {64}), [&](const Tensor& out) {
    thread_local const Tensor per_rank(DType::int32, {4});
    thread_local const Tensor flags(DType::boolean, {64'000, 4});
    return DispatchLayoutArgs{ids, 64, 4, per_rank, out, flags};
  });
}

TEST(Threads, Repeat) {
  const Tensor feeds = noise(DType::float32, {2000, 250});
  const Tensor repeats = noise(DType::int32, {2000}, 0, 8);
  expect_same_bits(plan_feeds_repeat, Tensor(feeds.dtype, {9000, 250}),
                   [&](const Tensor& out) { return FeedsRepeatArgs{feeds, repeats, 9000, out}; });
}

}  // namespace
}  // namespace tilery::test
