#include "support.hpp"
#include "ops/kernels.hpp"

#include <sys/mman.h>

#include <cmath>
#include <cstring>
#include <thread>

namespace tilery::test {
namespace {

constexpr int64_t kPageBytes = 65536;  // A multiple of any system's.

// Each seed puts its tensors in one of these places.
enum class Placement : uint8_t { at_end, at_start, one_element_in };
Placement placement = Placement::at_end;

// Threads mostly take small tiles in order, which would hide a missing wait between two of them. So
// some seeds run their workers one by one, the last first.
bool runs_backwards = false;

class ThreadExecutor final : public Executor {
 public:
  int concurrency() const override { return 3; }
  void run(int workers, Task task, void* state) override {
    if (runs_backwards) {
      for (int worker = workers - 1; worker >= 0; --worker) task(state, worker);
      return;
    }
    std::vector<std::jthread> threads;
    threads.reserve(workers);
    for (int worker = 0; worker < workers; ++worker) threads.emplace_back(task, state, worker);
  }
};

void run_seed(int seed, const std::function<void(Random&)>& test) {
  SCOPED_TRACE("seed " + std::to_string(seed));
  constexpr std::array kTurns{Placement::at_end, Placement::one_element_in, Placement::at_end,
                              Placement::at_start};
  placement = kTurns[seed % kTurns.size()];
  runs_backwards = seed % 3 == 2;
  Random random(seed);
  test(random);
  runs_backwards = false;
  placement = Placement::at_end;
}

void for_each_isa(const std::function<void(Isa)>& test) {
  if (isas_under_test().empty()) GTEST_SKIP() << "this CPU lacks AVX-512";
  const Isa usual = active_isa();
  for (const Isa isa : isas_under_test()) {
    SCOPED_TRACE(name_of(isa));
    force_isa(isa);
    test(isa);
  }
  force_isa(usual);
}

void reach_rows(std::string_view calls, TargetKind kind, Isa isa, int seeds,
                const std::function<void(Random&)>& test) {
  const std::vector<KernelList> lists = ops::all_kernel_lists();
  const auto list = std::ranges::find(lists, calls, &KernelList::calls);
  ASSERT_NE(list, lists.end()) << calls;
  const KernelLog log;
  for_each_seed(seeds, test);
  if (std::getenv("TILERY_TEST_CASES") != nullptr) return;
  int seed = seeds;
  for (const Kernel* row : list->kernels) {
    if (row->kind != kind || row->isa != isa) continue;
    while (!log.kernels().contains(row) && seed < 10 * seeds && !testing::Test::HasFailure())
      run_seed(seed++, test);
    EXPECT_TRUE(log.kernels().contains(row)) << "no case reached " << row->name();
  }
}

}  // namespace

Tensor::Tensor(DType type, const Dims& dims) : MutableTensorView(nullptr, type, dims) {
  const int64_t bytes = size() * size_of(type);
  const int64_t usable = round_up(bytes, kPageBytes);
  const int64_t mapped = usable + 2 * kPageBytes;
  void* pages = mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mapping_.reset(pages, [mapped](void* first) { munmap(first, mapped); });
  std::byte* first = static_cast<std::byte*>(pages) + kPageBytes;
  mprotect(first, usable, PROT_READ | PROT_WRITE);
  // An empty tensor lies in a guard page wherever it is put.
  const int64_t room = usable - bytes;
  data = first + (placement == Placement::at_end     ? room
                  : placement == Placement::at_start ? 0
                                                     : lesser(size_of(type), room));
  std::memset(data, 0xff, bytes);  // NaN, in every float dtype.
}

const Tensor& Tensor::fill(const std::function<double()>& next) const {
  for (int64_t i = 0, count = size(); i < count; ++i) write_element(*this, i, next());
  return *this;
}

std::vector<double> Tensor::values() const {
  std::vector<double> all(size());
  for (int64_t i = 0; i < std::ssize(all); ++i) all[i] = (*this)[i];
  return all;
}

void for_each_seed(int seeds, const std::function<void(Random&)>& test) {
  // Emulated CPUs get fewer.
  if (const char* cap = std::getenv("TILERY_TEST_CASES")) seeds = std::min(seeds, std::stoi(cap));
  for (int seed = 0; seed < seeds && !testing::Test::HasFailure(); ++seed) run_seed(seed, test);
}

void for_each_isa_and_seed(int seeds, const std::function<void(Random&)>& test) {
  for_each_isa([&](Isa) { for_each_seed(seeds, test); });
}

void for_each_kernel(std::string_view calls, int seeds, const std::function<void(Random&)>& test) {
  for_each_isa([&](Isa isa) { reach_rows(calls, TargetKind::cpu, isa, seeds, test); });
}

void for_each_gpu_kernel(std::string_view calls, int seeds,
                         const std::function<void(Random&)>& test) {
  reach_rows(calls, TargetKind::cuda, Isa::portable, seeds, test);
}

Target random_cpu(Random& random) {
  Target target = host_target();
  target.cores = target.vector_cores = random.pick({1, 2, 3, 7, 64});
  if (random.chance(40)) target.memories = {{"l1", 4096}, {"l2", 32768}};
  if (random.chance(50)) target.shared_cache_bytes = 0;
  target.core_family = target.cores == 7 ? "skylake" : "zen";
  return target;
}

void run_checked(const Plan& plan, const std::function<void(const Context&)>& run) {
  for (const Finding& finding : check(plan)) ADD_FAILURE() << finding.message;
  const Tensor workspace(DType::uint8, {plan.workspace_bytes()});
  ThreadExecutor threads;
  const KernelLog log;
  run({.workspace = std::span(static_cast<std::byte*>(workspace.data), workspace.size()),
       .executor = &threads});
  const Tiling& tiling = plan.tiling();
  for (const Kernel* kernel : log.kernels()) {
    EXPECT_TRUE(kernel->name() == tiling.kernel ||
                std::ranges::count(tiling.other_kernels, kernel->name()) == 1)
        << "the plan does not name " << kernel->name();
  }
}

double epsilon(DType dtype) {
  return dtype == DType::bfloat16 ? 0x1p-7 : dtype == DType::float16 ? 0x1p-10 : 0x1p-23;
}

testing::AssertionResult all_near(const Tensor& found, const Tensor& expected, double tolerance) {
  if (found.shape != expected.shape) return testing::AssertionFailure() << "the shapes differ";
  for (int64_t i = 0, count = found.size(); i < count; ++i) {
    const double a = found[i];
    const double b = expected[i];
    if (a == b || std::abs(a - b) <= tolerance || (std::isnan(a) && std::isnan(b))) continue;
    return testing::AssertionFailure()
           << "element " << i << " is " << a << ", not " << b << " +- " << tolerance;
  }
  return testing::AssertionSuccess();
}

std::string refusal(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

}  // namespace tilery::test
