// The benchmark's ceiling loops, on all the default threads at once. Python times them.
#include "simd/ceilings.hpp"

#include <nanobind/stl/string_view.h>

#include <cstring>

#include "bindings/python/operators.hpp"
#include "plan/kernel.hpp"

namespace tilery::python {
namespace {

constexpr std::array kCeilingKernels{
    on_cpu<Isa::avx512bf16, CeilingEntries>("loops"),
    on_cpu<Isa::avx512vnni, CeilingEntries>("loops"),
    on_cpu<Isa::avx512, CeilingEntries>("loops"),
    on_cpu<Isa::avxvnni, CeilingEntries>("loops"),
    on_cpu<Isa::avx2, CeilingEntries>("loops"),
    on_cpu<Isa::neonbf16, CeilingEntries>("loops"),
    on_cpu<Isa::neoni8mm, CeilingEntries>("loops"),
    on_cpu<Isa::neondot, CeilingEntries>("loops"),
    on_cpu<Isa::neon, CeilingEntries>("loops"),
    on_cpu<Isa::portable, CeilingEntries>("loops"),
};

class Ceilings {
 public:
  // Written once, or every page would be the same page of zeros.
  explicit Ceilings(int64_t bytes) : memory_(bytes) { std::memset(memory_.data(), 0x5a, bytes); }

  // Returns the operations done, or the bytes moved.
  double run(std::string_view kind) {
    constexpr int64_t kRounds = 2'000'000;  // Some milliseconds.
    follow_torch_threads();
    const Workers workers(nullptr, kMaxThreads);
    const int64_t share = round_down(memory_.size() / workers.count(), 4096);
    double done_by_each = 0;
    const CeilingEntries& kernels =
        first_kernel(kCeilingKernels, active_features()).entries(Checks("bench"));
    workers.run([&](int worker) {
      std::byte* part = memory_.data() + worker * share;
      auto done = static_cast<double>(share);
      if (kind == "float32") {
        done = kernels.float32(kRounds);
      } else if (kind == "bfloat16") {
        done = kernels.bfloat16(kRounds);
      } else if (kind == "int8") {
        done = kernels.int8(kRounds);
      } else if (kind == "read") {
        kernels.read(part, share);
      } else if (kind == "copy" || kind == "streaming copy") {
        kernels.copy(part, part + share / 2, share / 2, kind != "copy");
        done /= 2;
      } else {
        require(kind == "write" || kind == "stream", "bench: there is no ceiling '", kind, "'");
        kernels.write(part, share, kind == "stream");
      }
      if (worker == 0) done_by_each = done;
    });
    return done_by_each * workers.count();
  }

 private:
  Storage<std::byte> memory_;
};

}  // namespace

void bind_ceilings(nb::module_& module) {
  nb::class_<Ceilings>(module, "Ceilings").def(nb::init<int64_t>()).def("run", &Ceilings::run);
}

}  // namespace tilery::python
