// Reads a Python dict as typed values: the arguments of a call, a problem, a plan. Whatever is
// missing or of the wrong type is refused with an Error that names it. None counts as missing.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string>
#include <vector>

#include "base/checks.hpp"
#include "tilery/sparse_conv3d.hpp"

namespace tilery::python {

namespace nb = nanobind;

class Fields {
 public:
  // `what` names the dict itself in messages, as in "tiles[3]". A call's arguments have no name.
  Fields(const Checks& checks, nb::handle dict, std::string what = {});

  const Checks& checks() const { return checks_; }
  nb::dict dict() const { return nb::borrow<nb::dict>(dict_); }

  bool has(const char* name) const { return find(name).is_valid(); }
  nb::handle find(const char* name) const;  // Invalid if missing.
  nb::handle get(const char* name) const;

  int64_t integer(const char* name) const { return as_integer(name, get(name)); }
  int64_t integer(const char* name, int64_t fallback) const;
  std::optional<double> number(const char* name) const;
  std::vector<double> numbers(const char* name) const;  // One number is a list of one.
  bool flag(const char* name) const;                    // False if missing.
  std::string text(const char* name) const;
  DType dtype(const char* name) const;  // A name, or NumPy's or PyTorch's dtype.

  // From a list, a tuple or an array. One integer is a list of one.
  std::vector<int64_t> integers(const char* name) const;
  std::vector<int64_t> integers(const char* name, size_t count, std::string_view form) const;
  std::optional<std::vector<int64_t>> optional_integers(const char* name) const;
  Size3 size3(const char* name) const;  // One integer stands for all three.

  nb::list list(const char* name) const;  // Empty if missing.
  std::vector<std::string> texts(const char* name) const;
  Fields nested(const char* name) const { return {checks_, get(name), label(name)}; }

  std::vector<std::string> keys() const;

  // Refuses keys other than these, so that a misspelt one is not silently ignored.
  void allow_only(const std::vector<std::string>& names) const;

  // Has every name that is looked for from now on added to `names`, unless that is null.
  void log_lookups(std::vector<std::string>* names) { lookups_ = names; }

  template <class T>
  const T& object(const char* name, std::string_view kind) const {
    const nb::handle value = get(name);
    if (!nb::isinstance<T>(value)) refuse(name, value, kind);
    return nb::cast<const T&>(value);
  }

  [[noreturn]] void refuse(std::string_view name, nb::handle value, std::string_view wanted) const;

 protected:
  // Makes find() several times faster, for a small dict of strings that will not change.
  void list_entries();

 private:
  struct Entry {
    std::string_view name;
    nb::handle value;
  };

  std::string label(std::string_view name) const;
  nb::object plain(std::string_view name, nb::handle value) const;
  double as_number(std::string_view name, nb::handle value) const;
  int64_t as_integer(std::string_view name, nb::handle value) const;

  Checks checks_;
  nb::handle dict_;
  std::string what_;
  std::optional<std::vector<Entry>> listed_;
  std::vector<std::string>* lookups_ = nullptr;
};

inline bool is_list(nb::handle value) {
  return nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value);
}

nb::str to_python(std::string_view text);
nb::list to_python(std::span<const int64_t> values);
inline nb::str to_python(DType dtype) { return to_python(name_of(dtype)); }

}  // namespace tilery::python
