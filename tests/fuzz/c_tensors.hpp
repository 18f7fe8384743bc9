// Tensors for C calls: usually as asked for, sometimes not, but always over memory that is there.
#pragma once

#include <cstring>
#include <deque>
#include <random>

#include "base/elements.hpp"
#include "fuzzer.hpp"
#include "tilery/tilery.h"

namespace tilery::fuzz {

class Tensors {
 public:
  explicit Tensors(Choices& choose) : choose_(choose), random_(choose.byte()) {}

  // Its values are in `values`, except perhaps for one.
  const TileryTensor* make(int64_t dtype, std::vector<int64_t> shape, Range values = {0, 3}) {
    const int64_t fault = choose_.byte() >= 240 ? choose_.between(0, 9) : -1;
    if (fault == 0) return nullptr;
    if (fault == 1 && !made_.empty())
      return &made_[choose_.between(0, std::ssize(made_) - 1)].tensor;
    if (fault == 2) dtype = choose_.between(TILERY_BOOL, TILERY_FLOAT64);
    if (fault == 3) shape.resize(choose_.between(0, TILERY_MAX_RANK), 1);
    if (fault == 4 && !shape.empty()) any_of(shape) = choose_.usually(0, 9);

    Made& made = made_.emplace_back();
    made.strides = dense_strides(Dims(shape));
    TileryTensor& tensor = made.tensor;
    tensor = {nullptr, dtype, std::ssize(shape), {}, nullptr, TILERY_CPU};
    std::ranges::copy(shape, tensor.shape);
    if (fault >= 5 && fault <= 7 && !shape.empty()) {
      int64_t& stride = any_of(made.strides);
      stride = fault == 5 ? choose_.hostile() : saturating_product(stride, choose_.between(-2, 2));
      tensor.strides = made.strides.begin();
    }
    allocate(made, values, fault == 8);
    if (fault == 9)
      *choose_.pick({&tensor.dtype, &tensor.device, &tensor.rank}) =
          choose_.pick({-1, 14, 1 << 16});
    return &tensor;
  }

  const TileryTensor* maybe(int64_t dtype, std::vector<int64_t> shape, Range values = {0, 3}) {
    return choose_.flip() ? make(dtype, std::move(shape), values) : nullptr;
  }

 private:
  struct Made {
    TileryTensor tensor{};
    Dims strides;
    std::vector<std::byte> memory;
  };

  template <class List>
  int64_t& any_of(List& list) {
    return list[static_cast<int>(choose_.between(0, std::ssize(list) - 1))];
  }

  // Exactly the bytes that it reaches. One that is too large keeps its null, and must be refused.
  void allocate(Made& made, Range values, bool one_hostile) {
    constexpr int64_t kMostElements = 1 << 13;
    TileryTensor& tensor = made.tensor;
    const std::span shape(tensor.shape, tensor.rank);
    if (std::ranges::any_of(shape, [](int64_t size) { return size <= 0; })) return;
    if (element_count(shape) > kMostElements) return;
    Range reach{0, 1};
    for (int axis = 0; axis < tensor.rank; ++axis) {
      const int64_t step = clamp(made.strides[axis], -kMostElements, kMostElements);
      (step < 0 ? reach.begin : reach.end) += step * (shape[axis] - 1);
    }
    if (reach.size() > kMostElements) return;

    const auto dtype = static_cast<DType>(tensor.dtype - TILERY_BOOL);
    const int64_t width = size_of(dtype);
    made.memory.resize(reach.size() * width);
    tensor.data = made.memory.data() - reach.begin * width;
    const MutableTensorView all(made.memory.data(), dtype, {reach.size()});
    const bool is_float = tensor.dtype >= TILERY_FLOAT16;
    const uint64_t choices =
        greater(static_cast<int64_t>(uint64_t{0} + values.end - values.begin), 1);
    for (int64_t i = 0; i < reach.size(); ++i) {
      const auto value = static_cast<int64_t>(values.begin + random_() % choices);
      if (is_float) write_element(all, i, static_cast<double>(value));
      if (!is_float) std::memcpy(&made.memory[i * width], &value, width);
    }
    if (!one_hostile) return;
    const int64_t bits = choose_.hostile();
    std::memcpy(&made.memory[choose_.between(0, reach.size() - 1) * width], &bits, width);
  }

  Choices& choose_;
  std::minstd_rand random_;
  std::deque<Made> made_;
};

}  // namespace tilery::fuzz
