// The tilings of Huawei's CANN operators: make one, read one, prove one. See docs/ascend.md.
// Nothing here needs an NPU, and nothing here has run on one.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "tilery/plan.hpp"
#include "tilery/tensor.hpp"

namespace tilery::ascend {

struct TensorDesc {
  std::string dtype;  // Such as "int8", "uint1" or "bfloat16".
  std::vector<int64_t> shape;
  std::string format{};  // "ND" or "NZ". Empty: whichever the operator wants.

  bool operator==(const TensorDesc&) const = default;
};

// Truth values are the integers 0 and 1.
using Value = std::variant<int64_t, double, std::string, std::vector<int64_t>,
                           std::vector<std::string>, TensorDesc>;

// An operator's attributes, shapes and dtypes, by the keys that docs/ascend.md lists.
using Problem = std::map<std::string, Value, std::less<>>;

// A member of the struct that a device kernel reads.
struct Field {
  std::string_view part;  // The inner struct that it is in, if any.
  std::string_view name;
  DType type = DType::int32;
  int64_t count = 1;
  int64_t offset = 0;
};

namespace detail {
struct Rule;
}

// All that a tiling function hands to the runtime.
class TILERY_API Record {
 public:
  // All zeros. `op` is attention, lut_matmul, sparse_conv3d, dispatch_layout or feeds_repeat.
  explicit Record(std::string_view op);

  int64_t block_dim = 0;
  int64_t tiling_key = 0;
  int64_t workspace_bytes = 0;

  std::string_view op() const;
  std::span<const Field> fields() const;
  const Field& field(std::string_view name) const;

  // Setting refuses a value that the field's type cannot hold.
  int64_t get(std::string_view name, int64_t index = 0) const;
  void set(std::string_view name, int64_t value, int64_t index = 0);
  float get_float(std::string_view name) const;
  void set_float(std::string_view name, float value);

  // Exactly what the kernel reads: little-endian, with padding zeroed.
  std::span<const std::byte> to_bytes() const { return bytes_; }

 private:
  friend TILERY_API Record decode(std::string_view op, std::span<const std::byte> bytes);

  int64_t place_of(const Field& field, int64_t index) const;

  const detail::Rule* rule_;
  std::vector<std::byte> bytes_;
};

// The reverse of to_bytes(). The block dim, key and workspace are not in the bytes, and are left 0.
TILERY_API Record decode(std::string_view op, std::span<const std::byte> bytes);

// The vendor rule's record. Where that would be faulty, `repair` gives a sound one instead or, if
// the format can hold none, refuses and names the nearest problem that tiles.
TILERY_API Record tiling(std::string_view op, const Problem& problem, const Target& target,
                         bool repair = true);

// The outputs' shapes and dtypes, for a valid problem.
TILERY_API std::vector<TensorDesc> outputs(std::string_view op, const Problem& problem);

// A record, walked as the device kernel would walk it.
struct Expansion {
  Tiling tiling;
  Problem problem;                  // What `tiling` is for, by the keys of tilery's own planner.
  std::vector<Finding> findings;    // Where the kernel would go wrong.
  std::vector<std::string> advice;  // Where it would only waste time.
};

// The record may come from anyone: it is never compared with the vendor rule's.
TILERY_API Expansion expand(std::string_view op, const Problem& problem, const Target& target,
                            const Record& record);
TILERY_API std::vector<Finding> check(std::string_view op, const Problem& problem,
                                      const Target& target, const Record& record);

}  // namespace tilery::ascend
