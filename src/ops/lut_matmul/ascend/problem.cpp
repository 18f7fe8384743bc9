// The vendor's checks of tensors and attributes.
#include "ops/lut_matmul/ascend/rule.hpp"
#include "plan/memory_use.hpp"
#include "target/catalogue.hpp"

namespace tilery::ops::lut_matmul::vendor {
namespace {

constexpr int64_t kMostInGroup = 0xffff;

// Works out sound sizes first, then holds each tensor against what those sizes call for.
class Validator {
 public:
  explicit Validator(const Problem& problem)
      : reader_(kChecks, problem,
                {"x1", "x2", "x2_table", "x2_scale", "bias", "x2_offset", "y", "transpose_x1",
                 "transpose_x2", "group_size", "x1_scale", "y_scale", "x1_offset", "y_offset"}),
        group_size_(reader_.get<int64_t>("group_size", -1)) {
    read_sizes();
    check_rest();
  }

  bool found_fault() const { return mender_.found_fault(); }

  void fit_to(const Target& target) {
    LutGroup& group = in_.sizes.group;
    const int64_t granule = ascend_granule(in_.sizes.bits);
    for (const auto& [name, length, size] :
         {std::tuple{"K", in_.sizes.k, &group.k}, {"N", in_.sizes.n, &group.n}}) {
      if (mender_.breaks(*size >= length || *size % granule == 0, "groups are ", *size,
                         " long along ", name, ", but the kernel's blocks are multiples of ",
                         granule, " and take one table each")) {
        *size = greater(round_down(*size + granule / 2 - 1, granule), granule);
      }
    }
    while (true) {
      const Blocking smallest = smallest_blocking(in_);
      const std::vector<Buffer> buffers = buffers_for(in_, smallest);
      if (fits(buffers, target)) return;
      const std::vector<Finding> overflows = find_overflows(buffers, target);
      kChecks.require(!overflows.empty() && greater(smallest.n, smallest.k) > granule, "target '",
                      target.name, "' has too little L1, L0A, L0B or L0C for any problem to tile");
      mender_.breaks(false, "a block of weights must be a whole group, here ", smallest.n, " x ",
                     smallest.k, ", and even with 16 rows ", overflows.front().message);
      const bool along_k = smallest.k >= smallest.n;
      (along_k ? group.k : group.n) = round_up((along_k ? smallest.k : smallest.n) / 2, granule);
    }
  }

  Operands finish() {
    if (found_fault()) check_rest();  // Again, since fit_to() may have changed the groups.
    mender_.finish();
    return in_;
  }

 private:
  void read_sizes() {
    const auto x1 = reader_.get<TensorDesc>("x1");
    const auto x2 = reader_.get<TensorDesc>("x2");
    const auto from_end = [](const TensorDesc& tensor, size_t back) {
      return tensor.shape.size() < back ? 1 : tensor.shape[tensor.shape.size() - back];
    };
    LutMatmulProblem& sizes = in_.sizes;
    sizes.bits = x2.dtype == "uint1" ? 1 : x2.dtype == "int2" ? 2 : 4;
    mender_.breaks(x2.dtype == code_dtype(), "x2 is ", x2.dtype,
                   ", but must be uint1, int2 or int4");
    for (const auto& [name, size, found] : {std::tuple{"M", &sizes.m, from_end(x1, 2)},
                                            {"K", &sizes.k, from_end(x1, 1)},
                                            {"N", &sizes.n, from_end(x2, 1)}}) {
      *size = clamp(found, 1, kInt32Max);
      mender_.breaks(*size == found, name, " is ", found, ", but must be 1 to 2^31 - 1");
    }
    const int64_t per_byte = 8 / sizes.bits;
    if (mender_.breaks(sizes.n % per_byte == 0, "N is ", sizes.n, ", but ", sizes.bits,
                       "-bit codes need a multiple of ", per_byte)) {
      sizes.n = lesser(round_up(sizes.n, per_byte), round_down(kInt32Max, per_byte));
    }
    const LutGroup group{group_size_ >> 16 & kMostInGroup, group_size_ & kMostInGroup};
    mender_.breaks(group.n >= 1 && group.k >= 1, "group_size is ", group_size_,
                   ", that is gN = ", group.n, " and gK = ", group.k,
                   ", but each must be at least 1");
    sizes.group = {group.n == 0 ? 256 : group.n, group.k == 0 ? 128 : group.k};
    in_.group_m = group_size_ >> 32 & kMostInGroup;
  }

  const char* code_dtype() const {
    return in_.sizes.bits == 1 ? "uint1" : in_.sizes.bits == 2 ? "int2" : "int4";
  }

  void expect(std::string_view key, std::optional<TensorDesc> found, TensorDesc wanted) {
    if (found && (found->format.empty() || wanted.format.empty())) found->format = wanted.format;
    if (found == wanted) return mender_.keep(key);
    const auto words = [](const TensorDesc& t) {
      return concat(t.dtype, " ", t.shape, t.format.empty() ? "" : " ", t.format);
    };
    mender_.breaks(false, key, " is ", found ? words(*found) : "missing", ", but must be ",
                   words(wanted));
    mender_.change(key, wanted, wanted);
  }

  void check_rest() {
    const auto& [m, n, k, bits, group, table_range, format] = in_.sizes;
    const auto tensor = [&](std::string_view key) { return reader_.find<TensorDesc>(key); };
    for (const char* key : {"x1_scale", "y_scale", "x1_offset", "y_offset"}) {
      if (mender_.breaks(!tensor(key), key, " is given, but the table mode takes none"))
        mender_.remove(key);
    }
    for (const char* key : {"transpose_x1", "transpose_x2"}) {
      if (mender_.breaks(reader_.get<int64_t>(key, 0) == 0, key,
                         " is set, but the table mode has no transposes")) {
        mender_.remove(key);
      }
    }
    const int64_t packed_groups = group.n << 16 | group.k;
    if (packed_groups != (group_size_ & 0xffffffff))
      mender_.change("group_size", group_size_, packed_groups);

    expect("x1", tensor("x1"), {"int8", {m, k}, "ND"});
    expect("x2", tensor("x2"), {code_dtype(), {k, n}, "NZ"});
    expect("x2_table", tensor("x2_table"),
           {bits == 4 ? "int8" : "int4", {ceil_div(n, group.n), 16 * ceil_div(k, group.k)}});
    const std::optional<TensorDesc> scale = tensor("x2_scale");
    expect("x2_scale", scale, {scale && scale->dtype == "int64" ? "int64" : "uint64", {n}});
    const std::optional<TensorDesc> bias = tensor("bias");
    in_.has_bias = bias.has_value();
    if (bias) expect("bias", bias, {"int32", {n}});

    // The rule does not look at the shape of y.
    TensorDesc y = tensor("y").value_or(TensorDesc{"int8", {}});
    if (mender_.breaks(y.dtype == "int8" || y.dtype == "float16", "y is ", y.dtype,
                       ", but must be int8 or float16")) {
      mender_.change("y", y, {"float16", {m, n}});
    }
    in_.out_dtype = y.dtype;
    const std::optional<TensorDesc> offset = tensor("x2_offset");
    if (!offset) return;
    expect("x2_offset", offset, {"float32", {offset->shape == Integers{1} ? 1 : n}});
    if (mender_.breaks(y.dtype == "int8", "x2_offset is given, but y is ", y.dtype,
                       " and not int8")) {
      mender_.remove("x2_offset");
    }
  }

  Reader reader_;
  Mender mender_{kChecks};
  int64_t group_size_;
  Operands in_;
};

}  // namespace

Blocking smallest_blocking(const Operands& in) {
  const auto& [m, n, k, bits, group, table_range, format] = in.sizes;
  return {.m = kCubeSide,
          .n = round_up(lesser(n, group.n), ascend_granule(bits)),
          .k = round_up(lesser(k, group.k), ascend_granule(bits))};
}

std::vector<Buffer> buffers_for(const Operands& in, const Blocking& b) {
  const int64_t left = b.m * b.k;
  const int64_t right = b.n * b.k / (8 / ascend_weight_bits(in.sizes.bits));
  return {b.resident ? Buffer{"l1", "strip of x", b.m * round_up(in.sizes.k, 32), 1}
                     : Buffer{"l1", "x", left, b.depth_a},
          {"l1", "weights", right, b.depth_b},
          {"l1", in.has_bias ? "scales and bias" : "scales", (in.has_bias ? 12 : 8) * b.n, 1},
          {"l0a", "x", left, b.copies_a},
          {"l0b", "weights", right, b.copies_b},
          {"l0c", "sums", saturating_product(4, b.m, b.n), b.copies_c}};
}

Operands read_valid(const Problem& problem, const Target* target, bool must_tile) {
  Validator validator(problem);
  if (target != nullptr && (must_tile || validator.found_fault())) validator.fit_to(*target);
  return validator.finish();
}

}  // namespace tilery::ops::lut_matmul::vendor
