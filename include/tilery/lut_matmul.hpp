// int8 activations times 1-, 2- or 4-bit codes decoded through tables. See docs/lut_matmul.md.
#pragma once

#include <memory>
#include <optional>

#include "tilery/context.hpp"
#include "tilery/plan.hpp"
#include "tilery/tensor.hpp"

namespace tilery {

// The rectangle of weights that shares one table.
struct LutGroup {
  int64_t n = 0;
  int64_t k = 0;
};

namespace detail {
struct PackedCodes;
}

// An [N, K] weight matrix, packed for the kernels. Immutable and cheap to copy.
class TILERY_API LutWeights {
 public:
  explicit LutWeights(std::shared_ptr<const detail::PackedCodes> packed);

  int64_t n() const;
  int64_t k() const;
  int64_t bits() const;
  LutGroup group() const;
  int64_t nbytes() const;

  // Writes the weights into `out`, [N, K], of int8 or any float dtype.
  void dequantize(const MutableTensorView& out) const;

  const detail::PackedCodes& packed() const { return *packed_; }  // For tilery's own use.

 private:
  std::shared_ptr<const detail::PackedCodes> packed_;
};

// weight[n][k] = tables[n / group.n][k / group.k][codes[n][k]]
// codes: uint8 [N, K]. tables: int8 [ceil(N / group.n), ceil(K / group.k), 2^bits].
TILERY_API LutWeights lut_pack(const TensorView& codes, const TensorView& tables, int64_t bits,
                               LutGroup group);

struct LutMatmulProblem {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t bits = 0;
  LutGroup group;
};

struct LutMatmulArgs {
  TensorView x;  // int8 [M, K].
  LutWeights weights;
  MutableTensorView out;               // [M, N]: int32, int8, float16, bfloat16 or float32.
  std::optional<TensorView> bias{};    // int32 [N], added before scaling.
  std::optional<TensorView> scale{};   // float32, one value or [N]. Not for an int32 result.
  std::optional<TensorView> offset{};  // One number or [N]. Only for an int8 result.
};

TILERY_API LutMatmulProblem problem_of(const LutMatmulArgs& args);
TILERY_API Plan plan_lut_matmul(const LutMatmulProblem& problem,
                                const Target& target = host_target());
TILERY_API void run(const Plan& plan, const LutMatmulArgs& args, const Context& context);
TILERY_API void lut_matmul(const LutMatmulArgs& args);

}  // namespace tilery
