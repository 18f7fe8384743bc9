// What the C++ tests share: seeded choices, and tensors against guard pages.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <random>
#include <vector>

#include "base/elements.hpp"
#include "plan/kernel.hpp"
#include "tilery/tilery.hpp"

namespace tilery::test {

class Random {
 public:
  explicit Random(int seed) : engine_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  bool chance(int64_t percent) { return between(1, 100) <= percent; }
  double normal() { return normal_(engine_); }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  DType float_dtype() { return pick({DType::float32, DType::float16, DType::bfloat16}); }

  std::mt19937_64& engine() { return engine_; }

 private:
  std::mt19937_64 engine_;
  std::normal_distribution<double> normal_;
};

// Dense, and between pages that cannot be read or written. It starts out as junk. It ends at the
// second page or, for half of the seeds, begins at the first or one element after it.
class Tensor : public MutableTensorView {
 public:
  Tensor(DType type, const Dims& dims);

  int64_t size() const { return element_count(shape); }
  double operator[](int64_t i) const { return read_element(*this, i); }
  const Tensor& fill(const std::function<double()>& next) const;
  std::vector<double> values() const;

 private:
  std::shared_ptr<void> mapping_;
};

std::vector<Isa> isas_under_test();

// Calls test(random) for a number of seeds, which a failure names.
void for_each_seed(int seeds, const std::function<void(Random&)>& test);

// The same, once for each instruction set.
void for_each_isa_and_seed(int seeds, const std::function<void(Random&)>& test);

// The same, for the kernel table of these calls. It goes on with more seeds until each row that
// this machine runs has been reached, and fails if one never is.
void for_each_kernel(std::string_view calls, int seeds, const std::function<void(Random&)>& test);
void for_each_gpu_kernel(std::string_view calls, int seeds,
                         const std::function<void(Random&)>& test);

// This CPU with another number of cores and core family, and sometimes with tiny caches.
Target random_cpu(Random& random);

// Checks the plan, then runs it on three workers in a junk-filled workspace of exactly its size.
// Fails if a kernel runs that the plan does not name.
void run_checked(const Plan& plan, const std::function<void(const Context&)>& run);

template <class Args>
void run_checked(const Plan& plan, const Args& args)
  requires requires { problem_of(args); }
{
  run_checked(plan, std::function([&](const Context& context) { run(plan, args, context); }));
}

// The distance from 1 to the next number.
double epsilon(DType dtype);

// Equal infinities and NaN in the same places pass too.
testing::AssertionResult all_near(const Tensor& found, const Tensor& expected, double tolerance);

// The text of the Error that `call` throws; empty if none.
std::string refusal(const std::function<void()>& call);

}  // namespace tilery::test
