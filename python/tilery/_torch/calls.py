"""Public calls while PyTorch traces: each is recorded as its op, or kept out of the graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tilery._ops._calls import Run, run_now
from tilery._torch import attention, lut_calls, routing, sparse_conv3d
from tilery._torch.outside import outside_graphs

# Each takes the public call's arguments, but for the plan.
_RECORDERS: dict[str, Callable[..., Any]] = {
    "append_kv": attention.record_append,
    "attention": attention.record_attention,
    "combine": routing.record_combine,
    "combine_grad": routing.record_combine_grad,
    "dispatch_layout": routing.record_layout,
    "dispatch_slots": routing.record_slots,
    "feeds_repeat": routing.record_repeat,
    "feeds_repeat_grad": routing.record_repeat_grad,
    "flash_attn_with_kvcache": attention.record_rotate,
    "lut_grouped_linear": lut_calls.record_grouped_linear,
    "lut_linear": lut_calls.record_linear,
    "lut_matmul": lut_calls.record_matmul,
    "lut_moe": lut_calls.record_moe,
    "merge_attention": attention.record_merge,
    "permute": routing.record_permute,
    "sparse_conv3d_pairs": sparse_conv3d.record_pairs,
}

_run_outside_graph = outside_graphs(run_now)


def _fits_op(op: str, arguments: dict[str, Any]) -> bool:
    """An op gives tensors, and has numbers where the call also takes a tensor of one element."""
    first = next(iter(arguments.values()))
    if op == "merge_attention":
        is_list = isinstance(first, (tuple, list)) and len(first) > 0
        return is_list and all(_is_state(state) for state in first)
    for name in ("weights", "gate", "up", "down"):
        if not lut_calls.can_be_recorded(arguments.get(name)):
            return False
    numbers = {"attention": ("scale", "softcap"), "lut_moe": ("limit",)}.get(op, ())
    return (
        isinstance(first, Tensor)
        and not isinstance(arguments.get("out"), np.ndarray)
        and not any(isinstance(arguments[name], Tensor) for name in numbers)
    )


def _is_state(state: Any) -> bool:
    is_pair = isinstance(state, (tuple, list)) and len(state) == 2
    return is_pair and isinstance(state[0], Tensor) and isinstance(state[1], Tensor)


def _hides_a_write(written: Sequence[object]) -> bool:
    """A graph made under no_grad would leave an overwritten tensor its old values' gradient."""
    return not torch.is_grad_enabled() and any(
        isinstance(x, Tensor) and x.requires_grad and not x.is_leaf for x in written
    )


def record(
    op: str,
    run: Run,
    arguments: dict[str, Any],
    inputs: Sequence[object],
    written: Sequence[object],
) -> Any:
    if op not in _RECORDERS or not _fits_op(op, arguments) or _hides_a_write(written):
        return _run_outside_graph(op, run, arguments, inputs, written)
    if op == "attention" and arguments["plan"] is not None:
        arguments = attention.with_planned(arguments)
    for_op = {
        name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        for name, value in arguments.items()
        if name != "plan"
    }
    return _RECORDERS[op](**for_op)
