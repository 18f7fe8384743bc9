"""An op takes only tensors and numbers, so weights travel as their packed bytes and their N."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from tilery import _core
from tilery._torch.library import register_op

# By packed tensor: the count of writes to it, and what each GPU made of it at that count.
_gpu_forms: Any = WeakIdKeyDictionary()


def weights_tensor(weights: Any) -> Tensor:
    """Gives weights in the form that `torch.ops.tilery.*` take as `packed`.

    Args:
        weights: `LutWeights`, or a quantised layer's `weight`.

    Returns:
        uint8 `[bytes]`, on the CPU. It is the weights' own memory, so do not write to it.
    """
    if isinstance(weights, _core.LutWeights):
        return torch.from_numpy(_core.packed_bytes(weights))
    packed: Tensor = weights.packed
    return packed


def gpu_weights_tensor(weights: Any) -> Tensor | None:
    """Gives weights in the form that the ops take as `gpu_packed`, for a CUDA `x`.

    Args:
        weights: `LutWeights`, or a quantised layer's `weight`.

    Returns:
        uint8 `[bytes]` on the weights' GPU, or `None` if they are on the CPU.
    """
    if isinstance(weights, _core.LutWeights):
        return None if weights.device == "cpu" else _core.gpu_packed_bytes(weights)
    records: Tensor | None = weights.gpu_packed
    return records


def gpu_form(packed: Tensor, device: torch.device) -> Tensor:
    """It is made when first asked for, and again after a write to `packed`."""
    writes = 0 if packed.is_inference() else packed._version
    if packed not in _gpu_forms or _gpu_forms[packed][0] != writes:
        _gpu_forms[packed] = writes, {}
    forms: dict[torch.device, Tensor] = _gpu_forms[packed][1]
    if device not in forms:
        # A clone, because `moved` holds on to a copy of the bytes on the host.
        moved = _core.lut_from_packed(packed).to(device)
        forms[device] = _core.gpu_packed_bytes(moved).clone()
        torch.cuda.synchronize(device)
    return forms[device]


def forget_gpu_forms(packed: Tensor) -> None:
    _gpu_forms.pop(packed, None)


def run_packed(op: str, arguments: dict[str, Any]) -> Tensor:
    """`_core.run`, for an x of any strides on any device."""
    x = arguments["x"]
    if not x.is_contiguous() and x.stride(-1) != 1:
        arguments["x"] = x.contiguous()
    if x.is_cuda and arguments.get("gpu_packed") is None:
        arguments["gpu_packed"] = gpu_form(arguments["packed"], x.device)
    result: Tensor = _core.run(op, arguments)
    return result


def _linear(
    x: Tensor, packed: Tensor, n: int, bias: Tensor | None = None, gpu_packed: Tensor | None = None
) -> Tensor:
    return run_packed("lut_linear", locals())


def _fake_linear(x: Tensor, packed: Tensor, n: int, *args: Any, **more: Any) -> Tensor:
    return x.new_empty(*x.shape[:-1], n)


def _matmul(
    x: Tensor,
    packed: Tensor,
    n: int,
    out_dtype: torch.dtype | None = None,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    gpu_packed: Tensor | None = None,
) -> Tensor:
    result: Tensor = _core.run("lut_matmul", locals() | {"out_dtype": out_dtype or torch.int32})
    return result


def _fake_matmul(
    x: Tensor, packed: Tensor, n: int, out_dtype: torch.dtype | None = None, *args: Any, **more: Any
) -> Tensor:
    return x.new_empty(x.shape[0], n, dtype=out_dtype or torch.int32)


def _dequantize(packed: Tensor, n: int, k: int, experts: int = 0) -> Tensor:
    weight: Tensor = _core.lut_from_packed(packed).dequantize()
    return weight


def _fake_dequantize(packed: Tensor, n: int, k: int, experts: int = 0) -> Tensor:
    return packed.new_empty((experts, n, k) if experts else (n, k), dtype=torch.float32)


def _rows(packed: Tensor, rows: Tensor, k: int, dtype: torch.dtype) -> Tensor:
    """The rows are decoded on the host, where `packed` is, whatever device asks for them."""
    decoded = dtype if dtype in (torch.float16, torch.bfloat16) else torch.float32
    arguments = {"packed": packed, "rows": rows.reshape(-1).cpu().contiguous()}
    found: Tensor = _core.lut_rows(arguments | {"dtype": str(decoded).removeprefix("torch.")})
    return found.to(rows.device, dtype).view(*rows.shape, k)


def _fake_rows(packed: Tensor, rows: Tensor, k: int, dtype: torch.dtype) -> Tensor:
    return rows.new_empty((*rows.shape, k), dtype=dtype)


dequantize_op = register_op("_lut_dequantize", _dequantize, _fake_dequantize)
rows_op = register_op("_lut_rows", _rows, _fake_rows)
lut_linear_op = register_op("lut_linear", _linear, _fake_linear)
register_op("lut_matmul", _matmul, _fake_matmul)
