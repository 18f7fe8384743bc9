"""The mixture-of-experts calls, and the repeat."""

from typing import Any

import torch
from torch import Tensor

import tilery
from tilery import _core
from tilery._torch.library import inference_op


def _layout(
    topk_idx: Tensor,
    num_experts: int,
    num_ranks: int,
    expert_ranks: Tensor | None = None,
    ignore_invalid: bool = False,
    flags_dtype: torch.dtype = torch.bool,
) -> tuple[Tensor, Tensor, Tensor]:
    return tilery.dispatch_layout(**locals())


def _fake_layout(
    topk_idx: Tensor,
    num_experts: int,
    num_ranks: int,
    expert_ranks: Tensor | None = None,
    ignore_invalid: bool = False,
    flags_dtype: torch.dtype = torch.bool,
) -> tuple[Tensor, ...]:
    counts = (topk_idx.new_empty(size, dtype=torch.int32) for size in (num_ranks, num_experts))
    return (*counts, topk_idx.new_empty(topk_idx.shape[0], num_ranks, dtype=flags_dtype))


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
    return tilery.permute(x.detach(), tilery.DispatchSlots(slots, sources, None, None))


def _combine(rows: Tensor, slots: Tensor, weights: Tensor | None = None) -> Tensor:
    result: Tensor = _core.combine(locals())
    return result


def _repeat(feeds: Tensor, repeats: Tensor, output_size: int) -> Tensor:
    return tilery.feeds_repeat(feeds.detach(), repeats, output_size)


def _with_rows(like: Tensor, rows: int) -> Tensor:
    return like.new_empty(rows, *like.shape[1:])


inference_op("dispatch_layout", _layout, _fake_layout)
inference_op("dispatch_slots", _slots, _fake_slots)
inference_op("permute", _permute, lambda x, slots, sources: _with_rows(x, sources.shape[0]))
inference_op(
    "combine", _combine, lambda rows, slots, weights=None: _with_rows(rows, slots.shape[0])
)
inference_op(
    "feeds_repeat", _repeat, lambda feeds, repeats, output_size: _with_rows(feeds, output_size)
)
