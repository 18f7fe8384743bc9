// NumPy arrays and PyTorch tensors as tensor views. No Python code runs on the way, but for a
// subclass, since a few microseconds for each array would be most of a small call.
#pragma once

#include "bindings/python/fields.hpp"
#include "bindings/python/gil.hpp"

namespace tilery::python {

struct Borrowed {
  MutableTensorView view;
  nb::object owner;  // Keeps the memory alive.
};

bool is_array(nb::handle value);

bool is_torch(nb::handle value);

// A torch.Tensor or a Parameter, and of no other subclass.
bool is_plain_tensor(nb::handle value);

bool is_on_gpu(nb::handle value);

// So that autograd refuses a backward pass that needs the tensor's old values.
void mark_changed(nb::handle array);

// A tensor if `like` is one or the device is a GPU, and otherwise a NumPy array.
nb::object new_array(const Checks& checks, nb::handle like, DType dtype, const Dims& shape,
                     int device = kOnHost);

// A function of tilery._ops._arrays.
PythonFunction array_helper(const char* name);

// A tracer would record that a result is allocated, and nothing of how it is filled.
void require_untraced(const Checks& checks);

// Refuses an array that is traced, or whose values are not in its memory. Any dtype and rank do.
void require_readable(const Checks& checks, std::string_view name, nb::handle array);

Borrowed borrow_array(const Checks& checks, std::string_view name, nb::handle array, bool writable);

// The same with fewer checks, for what new_array() has just made.
Borrowed borrow_new_array(const Checks& checks, nb::handle array);

}  // namespace tilery::python
