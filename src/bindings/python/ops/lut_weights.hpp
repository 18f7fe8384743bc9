// tilery.LutWeights, and the calls that make them.
#pragma once

#include "bindings/python/call.hpp"
#include "tilery/lut_moe.hpp"

namespace tilery::python {

LutGroup read_group(const Fields& fields);

// A problem's "bits", "group" and "table_range".
LutForm read_form(const Fields& fields);
nb::dict describe_form(const LutForm& form);

// From "weights", which may be a LutLinear's, or in a torch.library op from the tensor "packed".
LutWeights read_weights(Call& call);

void bind_lut_weights(nb::module_& module);

}  // namespace tilery::python
