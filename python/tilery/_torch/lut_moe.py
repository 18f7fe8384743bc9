"""The experts' ops. As for `lut_linear`, weights travel as their packed bytes."""

from typing import Any

from torch import Tensor

from tilery import _core
from tilery._torch.library import register_op


def _run(op: str, arguments: dict[str, Any]) -> Tensor:
    """`_core.run`, for an x and biases of any strides."""
    for name in ("x", "bias", "gate_bias", "up_bias", "down_bias"):
        rows = arguments.get(name)
        if rows is not None and not rows.is_contiguous() and rows.stride(-1) != 1:
            arguments[name] = rows.contiguous()
    result: Tensor = _core.run(op, arguments)
    return result


def _grouped_linear(
    x: Tensor, packed: Tensor, n: int, offsets: Tensor, bias: Tensor | None = None
) -> Tensor:
    return _run("lut_grouped_linear", locals())


def _fake_grouped_linear(x: Tensor, packed: Tensor, n: int, *args: Any, **more: Any) -> Tensor:
    return x.new_empty(*x.shape[:-1], n)


def _moe(
    x: Tensor,
    topk_idx: Tensor,
    topk_weights: Tensor,
    gate_packed: Tensor,
    up_packed: Tensor,
    down_packed: Tensor,
    activation: str,
    limit: float,
    gate_bias: Tensor | None = None,
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
) -> Tensor:
    return _run("lut_moe", locals())


def _fake_moe(x: Tensor, *args: Any, **more: Any) -> Tensor:
    return x.new_empty(x.shape)


lut_grouped_linear_op = register_op("lut_grouped_linear", _grouped_linear, _fake_grouped_linear)
lut_moe_op = register_op("lut_moe", _moe, _fake_moe)
