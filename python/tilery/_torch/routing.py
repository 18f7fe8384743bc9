"""The mixture-of-experts calls, and the repeat."""

from typing import Any, List  # noqa: UP035

import torch
from torch import Tensor

from tilery import _core
from tilery._ops.feeds_repeat import run_repeat
from tilery._ops.routing import run_combine, run_permute
from tilery._torch.library import as_dtype, as_integers, deliver, register_op


def _layout(
    topk_idx: Tensor,
    num_experts: int,
    num_ranks: int,
    expert_ranks: Tensor | None = None,
    ignore_invalid: bool = False,
    flags_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    per_rank, per_expert, flags = _core.run("dispatch_layout", locals())
    return per_rank, per_expert, flags


def _fake_layout(
    topk_idx: Tensor,
    num_experts: int,
    num_ranks: int,
    expert_ranks: Tensor | None = None,
    ignore_invalid: bool = False,
    flags_dtype: torch.dtype | None = None,
) -> tuple[Tensor, ...]:
    counts = (topk_idx.new_empty(size, dtype=torch.int32) for size in (num_ranks, num_experts))
    return (
        *counts,
        topk_idx.new_empty(topk_idx.shape[0], num_ranks, dtype=flags_dtype or torch.bool),
    )


def _slots(
    topk_idx: Tensor,
    num_experts: int,
    num_ranks: int | None = None,
    expert_ranks: Tensor | None = None,
    alignment: int = 1,
    ignore_invalid: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return _core.dispatch_slots(locals())


def _fake_slots(
    topk_idx: Tensor, num_experts: int, num_ranks: int | None = None, *args: Any, **more: Any
) -> tuple[Tensor, ...]:
    width, groups = (
        (topk_idx.shape[1], num_experts) if num_ranks is None else (num_ranks, num_ranks)
    )
    rows = torch.library.get_ctx().new_dynamic_size()
    shapes = ((topk_idx.shape[0], width), (rows,), (groups + 1,), (groups,))
    return tuple(topk_idx.new_empty(shape, dtype=torch.int32) for shape in shapes)


def _permute(x: Tensor, slots: Tensor, sources: Tensor) -> Tensor:
    result: Tensor = run_permute("permute", locals())
    return result


def _combine(
    rows: Tensor, slots: Tensor, weights: Tensor | None = None, sources: Tensor | None = None
) -> Tensor:
    result: Tensor = run_combine("combine", locals())
    return result


def _repeat(feeds: Tensor, repeats: Tensor, output_size: int) -> Tensor:
    result: Tensor = run_repeat("feeds_repeat", locals())
    return result


def _combine_grad(
    grad_out: Tensor, slots: Tensor, sources: Tensor, weights: Tensor | None, rows: Tensor | None
) -> List[Tensor]:  # noqa: UP006 (see register_op)
    found = _core.combine_grad(locals())
    return list(found) if isinstance(found, tuple) else [found]


def _fake_combine_grad(
    grad_out: Tensor, slots: Tensor, sources: Tensor, weights: Tensor | None, rows: Tensor | None
) -> list[Tensor]:
    found = [] if weights is None else [_with_rows(grad_out, sources.shape[0])]
    return found if rows is None else [*found, slots.new_empty(slots.shape, dtype=torch.float32)]


def _repeat_grad(grad_out: Tensor, repeats: Tensor) -> Tensor:
    result: Tensor = _core.run("feeds_repeat_grad", locals())
    return result


def _with_rows(like: Tensor, rows: int) -> Tensor:
    return like.new_empty(rows, *like.shape[1:])


_layout_op = register_op("dispatch_layout", _layout, _fake_layout)
_slots_op = register_op("dispatch_slots", _slots, _fake_slots)
_permute_op = register_op(
    "permute", _permute, lambda x, slots, sources: _with_rows(x, sources.shape[0])
)
_combine_op = register_op(
    "combine", _combine, lambda rows, slots, *others: _with_rows(rows, slots.shape[0])
)
_repeat_op = register_op(
    "feeds_repeat", _repeat, lambda feeds, repeats, output_size: _with_rows(feeds, output_size)
)
_combine_grad_op = register_op("combine_grad", _combine_grad, _fake_combine_grad)
_repeat_grad_op = register_op(
    "feeds_repeat_grad",
    _repeat_grad,
    lambda grad_out, repeats: _with_rows(grad_out, repeats.shape[0]),
)


def record_layout(*, out: Any, **arguments: Any) -> Any:
    arguments["expert_ranks"] = as_integers(arguments["expert_ranks"], arguments["topk_idx"].device)
    arguments["flags_dtype"] = as_dtype("dispatch_layout", "flags_dtype", arguments["flags_dtype"])
    return deliver("dispatch_layout", _layout_op(**arguments), out)


def record_slots(**arguments: Any) -> Any:
    arguments["expert_ranks"] = as_integers(arguments["expert_ranks"], arguments["topk_idx"].device)
    return _slots_op(**arguments)


def record_permute(*, out: Any, **arguments: Any) -> Any:
    return deliver("permute", (_permute_op(**arguments),), out)


def record_combine(*, out: Any, **arguments: Any) -> Any:
    return deliver("combine", (_combine_op(**arguments),), out)


def record_repeat(*, feeds: Tensor, repeats: Any, output_size: int, out: Any) -> Any:
    result = _repeat_op(feeds, as_integers(repeats, feeds.device), output_size)
    return deliver("feeds_repeat", (result,), out)


def record_combine_grad(**arguments: Any) -> Any:
    return deliver("combine_grad", tuple(_combine_grad_op(**arguments)), None)


def record_repeat_grad(*, grad_out: Tensor, repeats: Any, out: Any) -> Any:
    result = _repeat_grad_op(grad_out, as_integers(repeats, grad_out.device))
    return deliver("feeds_repeat_grad", (result,), out)
