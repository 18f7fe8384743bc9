// NumPy arrays and PyTorch tensors as tensor views. No Python code runs on the way, since a few
// microseconds for each array would be most of a small call.
#pragma once

#include "bindings/python/fields.hpp"

namespace tilery::python {

struct Borrowed {
  MutableTensorView view;
  nb::object owner;  // Keeps the memory alive.
};

bool is_array(nb::handle value);

// A tensor if `like` is one, and otherwise a NumPy array.
nb::object new_array(const Checks& checks, nb::handle like, DType dtype, const Dims& shape);

Borrowed borrow_array(const Checks& checks, std::string_view name, nb::handle array, bool writable);

}  // namespace tilery::python
