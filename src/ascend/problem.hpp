// Reading a vendor problem, and refusing it helpfully.
#pragma once

#include <optional>

#include "base/checks.hpp"
#include "tilery/ascend.hpp"

namespace tilery::ascend {

using Integers = std::vector<int64_t>;

class Reader {
 public:
  // Refuses any key but these.
  Reader(const Checks& checks, const Problem& problem,
         std::initializer_list<std::string_view> keys);

  template <class T>
  std::optional<T> find(std::string_view key) const;

  template <class T>
  T get(std::string_view key) const {
    std::optional<T> value = find<T>(key);
    if (!value) checks_.fail("the problem has no ", key);
    return std::move(*value);
  }

  template <class T>
  T get(std::string_view key, T fallback) const {
    return find<T>(key).value_or(std::move(fallback));
  }

 private:
  const Checks& checks_;
  const Problem& problem_;
};

// Goes through a problem's rules. Each one that is broken is mended in a copy of the problem, so
// that the refusal can name the first fault, and also a problem with no fault at all.
class Mender {
 public:
  explicit Mender(const Checks& checks) : checks_(checks) {}

  // True if the rule does not hold. The caller then mends it with change().
  template <class... Parts>
  bool breaks(bool holds, const Parts&... rule) {
    if (!holds && first_fault_.empty()) first_fault_ = concat(rule...);
    return !holds;
  }

  template <class T>
  void change(std::string_view key, T& variable, std::type_identity_t<T> value) {
    variable = value;
    changes_.insert_or_assign(std::string(key), Value(std::move(value)));
  }

  // Takes back an earlier change, which a later one has made wrong.
  void keep(std::string_view key) { changes_.erase(std::string(key)); }
  void remove(std::string_view key) { changes_.insert_or_assign(std::string(key), std::nullopt); }

  void in_range(std::string_view key, int64_t& value, int64_t low, int64_t high);
  void one_of(std::string_view key, std::string& value, const std::vector<std::string>& allowed);
  // The list has `count` entries, or more if `or_more`, and the first `count` are in range.
  void list(std::string_view key, Integers& values, size_t count, int64_t low, int64_t high,
            bool or_more = false);

  bool found_fault() const { return !first_fault_.empty(); }

  // Throws if any rule was broken.
  void finish() const;

 private:
  const Checks& checks_;
  std::string first_fault_;
  std::map<std::string, std::optional<Value>> changes_;
};

// Returns `operands` if they are valid and, when `must_tile`, fit the target too. Given a target,
// the nearest problem that a refusal names always fits it.
template <class Operands>
Operands require_valid(const Checks& checks, Operands operands, const Target* target,
                       bool must_tile, void (*mend_invalid)(Operands&, Mender&),
                       void (*mend_untileable)(Operands&, const Target&, Mender&)) {
  Mender mender(checks);
  mend_invalid(operands, mender);
  if (target != nullptr && (must_tile || mender.found_fault()))
    mend_untileable(operands, *target, mender);
  mender.finish();
  return operands;
}

}  // namespace tilery::ascend
