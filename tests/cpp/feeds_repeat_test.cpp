#include <cstring>

#include "ops/feeds_repeat/cpu/kernels.hpp"
#include "ops/feeds_repeat/reference.hpp"
#include "simd/dispatch.hpp"
#include "support.hpp"

namespace tilery::test {
namespace {

TEST(FeedsRepeatKernels, EqualTheReference) {
  for_each_isa_and_seed(200, [](Random& random) {
    const DType dtype = random.pick({DType::uint8, DType::int16, DType::float32, DType::int64});
    const auto width = random.pick<int64_t>({0, 1, 1, 2, random.between(3, 300), 40'000});
    const auto rows = random.pick<int64_t>({0, 1, 3, width < 100 ? 2500 : width < 1000 ? 100 : 2});
    const Tensor feeds = Tensor(dtype, {rows, width}).fill([&] { return random.between(1, 250); });
    int64_t total = 0;
    const Tensor repeats = Tensor(random.pick({DType::int32, DType::int64}), {rows}).fill([&] {
      const int64_t count = random.between(0, width < 1000 && random.chance(2) ? 900 : 3);
      total += count;
      return count;
    });
    const Tensor expected(dtype, {total + random.pick({0, 1, 7}), width});
    FeedsRepeatArgs args{feeds, repeats, expected.shape[0], expected};
    ops::feeds_repeat::reference(args);

    const Tensor out(dtype, expected.shape);
    args.out = out;
    run_checked(plan_feeds_repeat(problem_of(args), random_cpu(random)), args);
    EXPECT_EQ(std::memcmp(out.data, expected.data, out.size() * size_of(dtype)), 0);
  });
}

// Some CPUs never choose streaming stores, so they are asked for here.
TEST(FeedsRepeatKernels, StreamToAnyAddressAndTouchNothingAround) {
  using namespace ops::feeds_repeat;
  for_each_isa_and_seed(200, [](Random& random) {
    const int64_t bytes = random.between(1, 600);
    const int64_t copies = random.between(1, 9);
    const int64_t start = random.between(0, 64);
    std::vector<std::byte> row(bytes);
    for (std::byte& byte : row) byte = static_cast<std::byte>(random.between(2, 255));
    std::vector<std::byte> out(start + (copies + 1) * bytes + 64, std::byte{1});
    std::vector<std::byte> expected = out;
    for (int64_t i = 0; i < (copies + 1) * bytes; ++i) {
      expected[start + i] = i < copies * bytes ? row[i % bytes] : std::byte{0};
    }
    alignas(kLineBytes) std::array<std::byte, kScratchBytes> scratch{};
    const Job job{.source = row.data(),
                  .source_end = row.data() + bytes,
                  .row_bytes = bytes,
                  .repeats = &copies,
                  .wide_repeats = true,
                  .input_rows = {0, 1},
                  .out = out.data() + start,
                  .out_rows = copies + 1,
                  .streaming = true};
    with_kernels<Kernels>([&](auto kernels) { kernels.repeat(job, scratch.data()); });
    EXPECT_EQ(out, expected);
  });
}

}  // namespace
}  // namespace tilery::test
