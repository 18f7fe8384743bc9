// The checks that every operator makes at its door. None allocates unless it fails.
#pragma once

#include <optional>

#include "base/text.hpp"

namespace tilery {

// "the CPU" or "cuda:0"
std::string place_of(int device);

enum class Devices : uint8_t { cpu, cpu_or_gpu };

class Checks {
 public:
  constexpr explicit Checks(std::string_view op, Devices devices = Devices::cpu)
      : op_(op), devices_(devices) {}

  constexpr std::string_view op() const { return op_; }

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    tilery::fail(op_, ": ", parts...);
  }

  template <class... Parts>
  void require(bool holds, const Parts&... parts) const {
    if (!holds) fail(parts...);
  }

  void in_range(std::string_view name, int64_t value, int64_t low, int64_t high) const;
  void dtype(std::string_view name, DType found, std::initializer_list<DType> allowed) const;
  void float_dtype(std::string_view name, DType found) const;

  // The tensor is where this call can reach it.
  void reachable(std::string_view name, int device) const;
  void same_device(std::string_view name, int device, std::string_view other_name, int other) const;

  // The view is reachable and well formed: sizes, strides and a pointer that suits its dtype.
  void view(std::string_view name, const TensorView& tensor) const;
  // ... and has this rank. `axes` spells the axes out, as in "[tokens, top_k]".
  void rank(std::string_view name, const TensorView& tensor, int rank, std::string_view axes) const;
  // ... or has this dtype and shape.
  void exactly(std::string_view name, const TensorView& tensor, DType dtype,
               const Dims& shape) const;

  // The same memory with this shape, by NumPy's rules.
  TensorView broadcast(std::string_view name, const TensorView& tensor, const Dims& shape) const;

  // The axes from `first_axis` on are laid out with no gaps.
  void dense(std::string_view name, const TensorView& tensor, int first_axis = 0) const;

  // No two elements of an output share memory, nor does it share any with `others`, which
  // must be on its device.
  void writable(std::string_view name, const TensorView& output,
                std::initializer_list<std::optional<TensorView>> others) const;
  // ... nor with a list in the CPU's memory.
  void spares(std::string_view name, const TensorView& output, std::span<const int64_t> list) const;

  // A call agrees with the problem that its plan was made for.
  template <class T>
  void as_planned(std::string_view name, const T& found, const T& planned) const {
    require(found == planned, "the plan was made for ", name, " = ", planned,
            ", but this call has ", found);
  }

 private:
  std::string_view op_;
  Devices devices_;
};

}  // namespace tilery
