// The shim's GPU shares the host's memory, so a tensor gets there by being marked.
#pragma once

#include "support.hpp"

namespace tilery::test {

template <class Void>
void mark(BasicTensorView<Void>& view) {
  view.device = 0;
}

template <class View>
void mark(std::optional<View>& view) {
  if (view) mark(*view);
}

template <class... Views>
void send_to_gpu(Views&... views) {
  (mark(views), ...);
}

// What the kernels have reported since the last time; empty if nothing.
inline std::string reported() { return refusal(check_gpu_inputs); }

inline testing::AssertionResult mentions(const std::string& text, std::string_view part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << text << "\" lacks \"" << part << '"';
}

inline Tensor random_integers(Random& random, DType dtype, const Dims& shape, int64_t low,
                              int64_t high) {
  return Tensor(dtype, shape).fill([&] { return random.between(low, high); });
}

inline Tensor random_floats(Random& random, DType dtype, const Dims& shape) {
  return Tensor(dtype, shape).fill([&] { return random.normal(); });
}

inline Tensor list_of(std::span<const int64_t> values) {
  auto next = values.begin();
  return Tensor(DType::int64, {std::ssize(values)}).fill([&] { return *next++; });
}

}  // namespace tilery::test
