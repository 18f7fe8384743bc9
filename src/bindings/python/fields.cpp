#include "bindings/python/fields.hpp"

#include <nanobind/stl/string_view.h>

#include "base/elements.hpp"
#include "base/spelling.hpp"
#include "bindings/python/borrow.hpp"

namespace tilery::python {
namespace {

bool is_sequence(nb::handle value) { return is_list(value) || PyRange_Check(value.ptr()); }

// Lone surrogates, which JSON can hold, have no UTF-8 form.
std::string utf8(nb::handle text) {
  const auto bytes = nb::borrow<nb::bytes>(text.attr("encode")("utf-8", "backslashreplace"));
  return {bytes.c_str(), bytes.size()};
}

}  // namespace

Fields::Fields(const Checks& checks, nb::handle dict, std::string what)
    : checks_(checks), dict_(dict) {
  if (!nb::isinstance<nb::dict>(dict)) refuse(what, dict, "a dict");
  what_ = std::move(what);
}

std::string Fields::label(std::string_view name) const {
  return concat(what_, what_.empty() ? "" : ".", name);
}

void Fields::refuse(std::string_view name, nb::handle value, std::string_view wanted) const {
  const nb::object short_repr = nb::module_::import_("reprlib").attr("repr");
  checks_.fail(label(name), " is ", utf8(short_repr(value)), ", but must be ", wanted);
}

void Fields::list_entries() {
  listed_.emplace().reserve(nb::len(dict_));
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(dict_.ptr(), &at, &key, &value) != 0;) {
    if (value != Py_None) listed_->push_back({nb::cast<std::string_view>(nb::handle(key)), value});
  }
}

nb::handle Fields::find(const char* name) const {
  if (listed_) {
    const auto found = std::ranges::find(*listed_, std::string_view(name), &Entry::name);
    return found == listed_->end() ? nb::handle() : found->value;
  }
  if (lookups_ != nullptr) lookups_->emplace_back(name);
  PyObject* value = PyDict_GetItemString(dict_.ptr(), name);
  return value == Py_None ? nullptr : value;
}

nb::handle Fields::get(const char* name) const {
  const nb::handle value = find(name);
  if (value.is_valid()) return value;
  for (const std::string& key : keys()) {
    checks_.require(!has(key.c_str()) || !is_misspelling(key, name), label(name),
                    " is missing; there is only \"", key, "\"");
  }
  checks_.fail(label(name), " is missing");
}

// Arrays, and NumPy's scalars, become lists and Python's own numbers.
nb::object Fields::plain(std::string_view name, nb::handle value) const {
  const bool builtin =
      is_sequence(value) || PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr());
  if (builtin || !nb::hasattr(value, "tolist")) return nb::borrow(value);
  if (is_plain_tensor(value)) borrow_array(checks_, name, value, false);  // For its checks.
  try {
    return value.attr("tolist")();
  } catch (const nb::python_error&) {
    return nb::borrow(value);  // A subclass, which the caller then refuses.
  }
}

int64_t Fields::as_integer(std::string_view name, nb::handle value) const {
  const nb::object number = plain(name, value);
  if (PyLong_Check(number.ptr()) == 0 || PyBool_Check(number.ptr()))
    refuse(name, value, "an integer");
  int overflow = 0;
  const int64_t integer = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (overflow != 0) checks_.fail(label(name), " does not fit in 64 bits");
  return integer;
}

int64_t Fields::integer(const char* name, int64_t fallback) const {
  const nb::handle value = find(name);
  return value.is_valid() ? as_integer(name, value) : fallback;
}

std::optional<double> Fields::number(const char* name) const {
  return has(name) ? std::optional(as_number(name, get(name))) : std::nullopt;
}

std::vector<double> Fields::numbers(const char* name) const {
  const nb::object values = plain(name, get(name));
  if (!is_list(values)) return {as_number(name, values)};
  std::vector<double> numbers;
  for (const nb::handle value : values) numbers.push_back(as_number(name, value));
  return numbers;
}

double Fields::as_number(std::string_view name, nb::handle value) const {
  const nb::object number = plain(name, value);
  if (PyFloat_Check(number.ptr())) return PyFloat_AsDouble(number.ptr());
  if (PyLong_Check(number.ptr()) == 0 || PyBool_Check(number.ptr()))
    refuse(name, value, "a number");
  return static_cast<double>(as_integer(name, number));
}

bool Fields::flag(const char* name) const {
  const nb::handle value = find(name);
  if (!value.is_valid()) return false;
  if (PyBool_Check(value.ptr())) return value.is(Py_True);
  const nb::object truth = plain(name, value);
  const int64_t number = PyLong_Check(truth.ptr()) != 0 ? nb::bool_(truth) ? 1 : 0 : -1;
  if (number < 0 || !truth.equal(nb::int_(number))) refuse(name, value, "True or False");
  return number == 1;
}

std::string Fields::text(const char* name) const {
  const nb::handle value = get(name);
  if (!nb::isinstance<nb::str>(value)) refuse(name, value, "a string");
  return utf8(value);
}

DType Fields::dtype(const char* name) const {
  const nb::handle value = get(name);
  const std::string spelt =
      utf8(PyType_Check(value.ptr()) != 0 ? value.attr("__name__") : nb::object(nb::str(value)));
  const std::optional<DType> dtype = dtype_named(spelt.substr(spelt.starts_with("torch.") ? 6 : 0));
  if (!dtype) refuse(name, value, "a dtype, such as 'float32'");
  return *dtype;
}

std::vector<int64_t> Fields::integers(const char* name) const {
  const nb::object values = plain(name, get(name));
  if (PyLong_Check(values.ptr()) != 0) return {as_integer(name, values)};
  if (!is_sequence(values)) refuse(name, values, "a list of integers");
  checks_.require(nb::len(values) <= 1 << 24, name, " has more than 2^24 entries");
  const auto items = nb::tuple(values);  // Which no conversion below can change.
  std::vector<int64_t> integers(items.size());
  for (size_t i = 0; i < integers.size(); ++i) {
    PyObject* item = PyTuple_GetItem(items.ptr(), static_cast<Py_ssize_t>(i));
    int overflow = 1;
    if (PyLong_CheckExact(item)) integers[i] = PyLong_AsLongLongAndOverflow(item, &overflow);
    if (overflow != 0) integers[i] = as_integer(concat(name, "[", i, "]"), item);
  }
  return integers;
}

std::vector<int64_t> Fields::integers(const char* name, size_t count, std::string_view form) const {
  std::vector<int64_t> values = integers(name);
  if (values.size() != count) refuse(name, get(name), form);
  return values;
}

std::optional<std::vector<int64_t>> Fields::optional_integers(const char* name) const {
  return has(name) ? std::optional(integers(name)) : std::nullopt;
}

Size3 Fields::size3(const char* name) const {
  const std::vector<int64_t> values = integers(name);
  if (values.size() == 1 && !is_sequence(plain(name, get(name))))
    return {values[0], values[0], values[0]};
  if (values.size() != 3) refuse(name, get(name), "one integer or three");
  return {values[0], values[1], values[2]};
}

nb::list Fields::list(const char* name) const {
  if (!has(name)) return {};
  const nb::handle value = get(name);
  if (!is_list(value)) refuse(name, value, "a list");
  return nb::list(value);
}

std::vector<std::string> Fields::texts(const char* name) const {
  std::vector<std::string> texts;
  for (const nb::handle value : list(name)) {
    if (!nb::isinstance<nb::str>(value)) refuse(name, get(name), "a list of strings");
    texts.push_back(utf8(value));
  }
  return texts;
}

std::vector<std::string> Fields::keys() const {
  std::vector<std::string> names;
  for (const auto& [key, value] : dict()) names.push_back(utf8(nb::str(key)));
  return names;
}

void Fields::allow_only(const std::vector<std::string>& names) const {
  for (const std::string& name : keys()) {
    if (std::find(names.begin(), names.end(), name) != names.end()) continue;
    checks_.fail(label(name), " is not a known key; use ", one_of(names));
  }
}

nb::str to_python(std::string_view text) { return nb::str(text.data(), text.size()); }

nb::list to_python(std::span<const int64_t> values) {
  nb::list list;
  for (const int64_t value : values) list.append(value);
  return list;
}

}  // namespace tilery::python
