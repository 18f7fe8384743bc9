// Overlap between views, and a container's share of the CPUs.
#include <filesystem>
#include <fstream>
#include <set>

#include "base/overlap.hpp"
#include "base/thread_count.hpp"
#include "support.hpp"

namespace tilery::test {
namespace {

TEST(Overlap, IsFoundExactlyForAnyStrides) {
  static std::array<float, 1024> memory;
  int shared = 0;
  int interleaved = 0;
  for_each_seed(3000, [&](Random& random) {
    std::array<std::set<const char*>, 2> bytes;
    const auto view_with = [&](std::set<const char*>& own) {
      const auto length = [&] { return random.between(1, 3); };
      const auto stride = [&] { return random.between(-20, 20); };
      const TensorView view(&memory[random.between(500, 520)],
                            random.pick({DType::int8, DType::float32}),
                            {length(), length(), length()}, {stride(), stride(), stride()});
      const int64_t size = size_of(view.dtype);
      for (int64_t i = 0; i < element_count(view.shape) * size; ++i) {
        own.insert(static_cast<const char*>(view.data) + offset_of_row(view, 3, i / size) * size +
                   i % size);
      }
      return view;
    };
    const TensorView a = view_with(bytes[0]);
    const TensorView b = view_with(bytes[1]);
    const bool expected =
        std::ranges::any_of(bytes[0], [&](const char* at) { return bytes[1].contains(at); });
    EXPECT_EQ(share_memory(a, b), expected);
    ++(expected ? shared : interleaved);
  });
  EXPECT_GT(std::min(shared, interleaved), (shared + interleaved) / 10);
}

int64_t quota_with(std::initializer_list<std::pair<const char*, const char*>> files) {
  const std::filesystem::path root =
      testing::TempDir() + "tilery_quota_" + std::to_string(getpid());
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const int64_t quota = cpu_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(CpuQuota, IsTheLeastOfAnyGroupAboveTheProcess) {
  EXPECT_EQ(quota_with({}), kMaxThreads);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}),
            kMaxThreads);
  EXPECT_EQ(
      quota_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "200000 100000\n"}}),
      2);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/pod/box\n"},
                        {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                        {"sys/fs/cgroup/pod/box/cpu.max", "800000 100000\n"}}),
            3);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/1f\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            1);
}

}  // namespace
}  // namespace tilery::test
