// See ../op_host/calls.cpp.
#include "register/op_impl_registry.h"

IMPL_OP(Calls).InferOutDataTypeSameWithFirstInput();
