// int8 activations times low-bit codes decoded through tables. See docs/lut_matmul.md.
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

// The lowest and the highest entry of any table.
struct LutTableRange {
  int64_t lowest = -128;
  int64_t highest = 127;
};

namespace detail {
struct PackedCodes;
}

// Weights in their stored form, which is the same on every machine and in every release.
// docs/weights.md gives each array's shape. With experts, each has a first axis for them.
template <class Void>
struct BasicLutArrays {
  // uint8 [N, ceil(K * bits / 8)]. Code k begins at bit k * bits of its row, counted from the
  // lowest.
  BasicTensorView<Void> codes;
  BasicTensorView<Void> tables;  // These two as lut_pack takes them.
  std::optional<BasicTensorView<Void>> scales{};

  // weight = scales * subscales * tables[code] - mins * zeros
  std::optional<BasicTensorView<Void>> subscales{};
  std::optional<BasicTensorView<Void>> mins{};
  std::optional<BasicTensorView<Void>> zeros{};
  std::optional<BasicTensorView<Void>> order{};  // int32 [K]: the k that each code is for.
};

using LutArrays = BasicLutArrays<const void>;
using MutableLutArrays = BasicLutArrays<void>;

// An [N, K] weight matrix, or one for each expert, packed for the kernels. Immutable and cheap to
// copy.
class TILERY_API LutWeights {
 public:
  explicit LutWeights(std::shared_ptr<const detail::PackedCodes> packed);

  int64_t n() const;
  int64_t k() const;
  int64_t bits() const;
  LutGroup group() const;
  LutTableRange table_range() const;
  int64_t nbytes() const;
  std::optional<DType> scale_dtype() const;  // Empty if there are no scales.

  // 1 for a matrix of 1-, 2- or 4-bit codes with only tables and scales. 2 for anything else.
  int64_t format() const;

  int64_t experts() const;                 // E, if the weights are [E, N, K]. 0 for a plain matrix.
  LutWeights expert(int64_t index) const;  // A copy of that matrix.

  // The same weights, ready for tensors on that GPU, or on the CPU for kOnHost.
  LutWeights to(int device) const;
  int device() const;

  // Writes the weights into `out`, of their shape and any float dtype or, with no scales, int8.
  void dequantize(const MutableTensorView& out) const;

  // Only some rows of a matrix, as an embedding needs. rows: int32 or int64 [count].
  void dequantize_rows(const TensorView& rows, const MutableTensorView& out) const;

  // The arrays that these weights have, each with its dtype and shape, and with no data.
  MutableLutArrays array_shapes() const;
  void to_arrays(const MutableLutArrays& out) const;  // Each must be dense.

  const detail::PackedCodes& packed() const { return *packed_; }  // For tilery's own use.

 private:
  std::shared_ptr<const detail::PackedCodes> packed_;
};

// weight[n][k] = tables[n / group.n][k / group.k][codes[n][k]]
// codes: uint8 [N, K]. tables: int8 [ceil(N / group.n), ceil(K / group.k), 2^bits].
// scales: float32, float16 or bfloat16 [N, ceil(K / group.k)]; they multiply that, in lut_linear.
TILERY_API LutWeights lut_pack(const TensorView& codes, const TensorView& tables, int64_t bits,
                               LutGroup group, const std::optional<TensorView>& scales = {},
                               const Context& context = {});

TILERY_API LutWeights lut_from_arrays(const LutArrays& arrays, int64_t k, int64_t bits,
                                      LutGroup group, const Context& context = {});

inline constexpr int64_t kDefaultGroupSize = 32;

// Fits codes and scales to float weights [N, K] or [E, N, K], with a scale to each `group_size`
// along K. bits: 1, 2, 3, 4, 5, 6 or 8.
TILERY_API LutWeights lut_quantize(const TensorView& weight, int64_t bits,
                                   int64_t group_size = kDefaultGroupSize,
                                   const Context& context = {});

// blocks: uint8 [N, bytes of a row], or [E, N, bytes of a row]. type: such as "Q4_K" or "Q8_0".
TILERY_API LutWeights lut_from_gguf(const TensorView& blocks, std::string_view type,
                                    const Context& context = {});

// Writes the blocks that lut_from_gguf made these weights of.
TILERY_API void lut_to_gguf(const LutWeights& weights, std::string_view type,
                            const MutableTensorView& blocks);

// The names that those two take.
TILERY_API std::vector<std::string_view> lut_gguf_types();

struct LutMatmulProblem {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t bits = 0;
  LutGroup group;
  // The plan serves weights whose tables lie within this. Some CPUs have faster kernels for narrow
  // tables, and a plan names the one for the widest that it serves. problem_of leaves it as it is.
  LutTableRange table_range{};
  // As LutWeights::format() gives it. A GPU has other kernels for each; a CPU's plan serves both.
  int64_t format = 1;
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

// Floats in and out. x is rounded to int8 in groups along K.
struct LutLinearArgs {
  TensorView x;  // [..., K]: float32, float16 or bfloat16.
  LutWeights weights;
  MutableTensorView out;             // [..., N], of x's dtype.
  std::optional<TensorView> bias{};  // [N], of any of those dtypes.
};

TILERY_API LutMatmulProblem problem_of(const LutLinearArgs& args);  // M counts all of x's rows.
TILERY_API Plan plan_lut_linear(const LutMatmulProblem& problem,
                                const Target& target = host_target());
TILERY_API void run(const Plan& plan, const LutLinearArgs& args, const Context& context);
TILERY_API void lut_linear(const LutLinearArgs& args);

}  // namespace tilery
