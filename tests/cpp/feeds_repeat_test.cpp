#include <cstring>

#include "ops/feeds_repeat/kernels.hpp"
#include "ops/feeds_repeat/reference.hpp"
#include "support.hpp"

namespace tilery::test {
namespace {

TEST(FeedsRepeatKernels, EqualTheReference) {
  for_each_kernel("feeds_repeat", 200, [](Random& random) {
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

TEST(FeedsRepeatGradKernels, AddUpTheCopiesWithTheSameBitsOnAnyNumberOfCores) {
  for_each_kernel("feeds_repeat_grad", 40, [](Random& random) {
    const DType dtype = random.chance(25) ? DType::float64 : random.float_dtype();
    const auto width = random.pick<int64_t>({0, 1, 2, random.between(3, 300), 9000});
    const auto rows = random.pick<int64_t>({0, 1, 3, width < 10 ? 2500 : 2});
    std::vector<int64_t> owners;
    int64_t row = 0;
    const Tensor repeats = Tensor(random.pick({DType::int32, DType::int64}), {rows}).fill([&] {
      const int64_t count = random.between(0, width < 1000 && random.chance(5) ? 400 : 3);
      owners.insert(owners.end(), count, row++);
      return count;
    });
    const Tensor copies =
        Tensor(dtype, {std::ssize(owners) + random.pick({0, 7}), width}).fill([&] {
          return random.between(-3, 3);
        });
    std::vector<double> sums(rows * width);
    for (int64_t i = 0; i < std::ssize(owners) * width; ++i)
      sums[owners[i / width] * width + i % width] += copies[i];
    const auto add_up = [&] {
      const Tensor found(dtype, {rows, width});
      const FeedsRepeatGradArgs args{copies, repeats, found};
      run_checked(plan_feeds_repeat_grad(problem_of(args), random_cpu(random)), args);
      return found;
    };
    EXPECT_EQ(add_up().values(), sums);
    copies.fill([&] { return random.normal(); });
    EXPECT_TRUE(all_near(add_up(), add_up(), 0));
  });
}

TEST(FeedsRepeatKernels, StreamToAnyAddressAndTouchNothingAround) {
  using namespace ops::feeds_repeat;
  for_each_isa_and_seed(200, [](Random& random) {
    const int64_t bytes = random.chance(50) ? random.between(1, 600) : 16 * random.between(1, 16);
    const int64_t rows = random.between(1, 6);
    const Tensor feeds =
        Tensor(DType::uint8, {rows, bytes}).fill([&] { return random.between(2, 255); });
    const auto* source = static_cast<const std::byte*>(feeds.data);
    std::vector<int64_t> repeats(rows);
    std::vector<std::byte> all;
    for (int64_t row = 0; row < rows; ++row) {
      repeats[row] = random.between(row == 0 ? 1 : 0, 5);
      for (int64_t i = 0; i < repeats[row]; ++i)
        all.insert(all.end(), source + row * bytes, source + (row + 1) * bytes);
    }
    // The tile may begin and end inside a row's copies, or end with rows of zeros.
    const int64_t done = random.between(0, repeats[0]);
    const int64_t out_rows = random.between(1, std::ssize(all) / bytes - done + 2);
    all.resize((done + out_rows) * bytes);
    const int64_t start = random.between(0, 64);
    std::vector<std::byte> out(start + out_rows * bytes + 64, std::byte{1});
    std::vector<std::byte> expected = out;
    std::copy(all.begin() + done * bytes, all.end(), expected.begin() + start);
    alignas(kLineBytes) std::array<std::byte, kScratchBytes> scratch{};
    const Job job{.source = source,
                  .source_stride = bytes,
                  .source_end = source + rows * bytes,
                  .row_bytes = bytes,
                  .repeats = repeats.data(),
                  .wide_repeats = true,
                  .repeat_stride = 1,
                  .input_rows = {0, rows},
                  .copies_done = done,
                  .out = out.data() + start,
                  .out_rows = out_rows,
                  .streaming = true};
    choose_cpu_kernel(0, host_target())
        .entries(ops::feeds_repeat::kChecks)
        .repeat(job, scratch.data());
    EXPECT_EQ(out, expected);
  });
}

}  // namespace
}  // namespace tilery::test
