#pragma once

#include "bindings/python/call.hpp"

namespace tilery::python {

const SparseMap& read_map(const Fields& fields);
SparseGeometry read_geometry(const Fields& fields, const TensorView& indices);

void bind_sparse_map(nb::module_& module);

}  // namespace tilery::python
