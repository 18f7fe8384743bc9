"""The calls on quantised weights, while PyTorch traces."""

from typing import Any

import torch
from torch import Tensor

from tilery import _core
from tilery._torch.layer_weight import LayerWeight
from tilery._torch.library import as_dtype, as_floats, as_integers, deliver
from tilery._torch.lut_matmul import gpu_weights_tensor, weights_tensor
from tilery._torch.lut_moe import lut_grouped_linear_op, lut_moe_op

# Older compilers cannot be relied on to take an object as a constant, and to notice another.
_COMPILER_HOLDS_OBJECTS = torch.__version__ >= "2.16"


def can_be_recorded(weights: object) -> bool:
    is_constant = isinstance(weights, _core.LutWeights) and torch.compiler.is_compiling()
    return _COMPILER_HOLDS_OBJECTS or not is_constant


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _packed(weights: _core.LutWeights) -> Tensor:
    return weights_tensor(weights)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _gpu_packed(weights: _core.LutWeights) -> Tensor | None:
    return gpu_weights_tensor(weights)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _rows(weights: _core.LutWeights) -> int:
    return weights.shape[-2]


def _for_op(op: str, weights: Any) -> dict[str, Any]:
    if isinstance(weights, LayerWeight):
        return {"packed": weights.packed, "n": weights.shape[0], "gpu_packed": weights.gpu_packed}
    if not isinstance(weights, _core.LutWeights):
        raise _core.Error(f"{op}: weights is a {type(weights).__name__}, but must be LutWeights")
    return {"packed": _packed(weights), "n": _rows(weights), "gpu_packed": _gpu_packed(weights)}


def record_linear(*, weights: Any, out: Any, **arguments: Any) -> Any:
    result = torch.ops.tilery.lut_linear(**arguments, **_for_op("lut_linear", weights))
    return deliver("lut_linear", (result,), out)


def record_matmul(*, weights: Any, out: Any, **arguments: Any) -> Any:
    for name in ("scale", "offset"):
        arguments[name] = as_floats(arguments[name], arguments["x"].device)
    arguments["out_dtype"] = as_dtype("lut_matmul", "out_dtype", arguments["out_dtype"])
    result = torch.ops.tilery.lut_matmul(**arguments, **_for_op("lut_matmul", weights))
    return deliver("lut_matmul", (result,), out)


def _packed_experts(op: str, name: str, weights: Any) -> Tensor:
    if isinstance(weights, _core.LutWeights):
        packed: Tensor = _packed(weights)
        return packed
    if not hasattr(weights, "packed"):
        raise _core.Error(f"{op}: {name} is a {type(weights).__name__}, but must be LutWeights")
    return weights_tensor(weights)


def record_grouped_linear(*, x: Tensor, weights: Any, offsets: Any, bias: Any, out: Any) -> Any:
    packed = _packed_experts("lut_grouped_linear", "weights", weights)
    n = _rows(weights) if isinstance(weights, _core.LutWeights) else weights.shape[-2]
    result = lut_grouped_linear_op(x, packed, n, as_integers(offsets, x.device), bias)
    return deliver("lut_grouped_linear", (result,), out)


def record_moe(*, out: Any, **arguments: Any) -> Any:
    for name in ("gate", "up", "down"):
        arguments[f"{name}_packed"] = _packed_experts("lut_moe", name, arguments.pop(name))
    device = arguments["x"].device
    arguments["topk_idx"] = as_integers(arguments["topk_idx"], device)
    arguments["topk_weights"] = as_floats(arguments["topk_weights"], device)
    return deliver("lut_moe", (lut_moe_op(**arguments),), out)
