"""The calls that count and move rows. Their work is the bytes that must be read and written."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

import tilery
from tilery._tools.bench.gpu.measure import normal, relative_error
from tilery._tools.bench.workload import Peer, Setup, Workload

_TOKENS, _TOP_K, _EXPERTS, _RANKS, _HIDDEN = 4096, 8, 256, 32, 7168


def _routing() -> Tensor:
    return torch.rand(_TOKENS, _EXPERTS, device="cuda").topk(_TOP_K).indices


def _set_up_layout() -> Setup:
    ids = _routing()
    ones = torch.ones(ids.numel(), dtype=torch.int32, device="cuda")

    def in_torch() -> tuple[Tensor, ...]:
        flags = ids.new_zeros(_TOKENS, _RANKS, dtype=torch.bool)
        flags.scatter_(1, ids // (_EXPERTS // _RANKS), True)
        return flags.sum(0), ones.new_zeros(_EXPERTS).scatter_add_(0, ids.view(-1), ones), flags

    expected = in_torch()
    plan = tilery.plan_dispatch_layout(
        num_tokens=_TOKENS, num_topk=_TOP_K, num_experts=_EXPERTS, num_ranks=_RANKS, target="cuda"
    )
    return Setup(
        call=partial(tilery.dispatch_layout, ids, _EXPERTS, _RANKS, plan=plan),
        plan=plan,
        work={"ids": ids.numel()},
        error_of=lambda found: max(
            relative_error(a.int(), b.int()) for a, b in zip(found, expected, strict=True)
        ),
        peers=[Peer("PyTorch scatter", "torch", lambda _: in_torch)],
    )


def _copying(call: Any, x: Tensor, sources: Tensor, plan: tilery.Plan | None = None) -> Setup:
    expected = x[sources]
    gather = partial(torch.index_select, x, 0, sources, out=torch.empty_like(expected))
    return Setup(
        call=partial(call, out=torch.empty_like(expected)),
        plan=plan,
        work={"copy": len(torch.unique(sources)) * x[0].nbytes + expected.nbytes},
        error_of=lambda out: relative_error(out, expected),
        peers=[Peer("PyTorch index_select", "torch", lambda _: gather)],
    )


def _set_up_permute() -> Setup:
    x, slots = normal(_TOKENS, _HIDDEN), tilery.dispatch_slots(_routing(), _EXPERTS)
    return _copying(partial(tilery.permute, x, slots), x, slots.tokens)


def _set_up_combine() -> Setup:
    slots = tilery.dispatch_slots(_routing(), _EXPERTS)
    rows, gates, out = (
        normal(_TOKENS * _TOP_K, _HIDDEN),
        normal(_TOKENS, _TOP_K),
        normal(_TOKENS, _HIDDEN),
    )
    expected = (rows[slots.slots].float() * gates[..., None]).sum(1)
    bag = partial(
        torch.nn.functional.embedding_bag, slots.slots, rows, mode="sum", per_sample_weights=gates
    )
    return Setup(
        call=partial(tilery.combine, rows, slots, gates, out=out),
        plan=None,
        work={"copy": rows.nbytes + out.nbytes},
        error_of=lambda found: relative_error(found, expected),
        tolerance=2**-8,
        peers=[Peer("PyTorch embedding_bag", "torch", lambda _: bag)],
    )


def _set_up_repeat(rows: int, row_bytes: int, fewest: int, most: int) -> Setup:
    feeds = normal(rows, row_bytes // 4, dtype=torch.float32)
    repeats = torch.randint(fewest, most + 1, (rows,), device="cuda")
    sources = torch.repeat_interleave(repeats)
    plan = tilery.plan_feeds_repeat(
        rows=rows, row_elements=feeds.shape[1], output_size=len(sources), target="cuda"
    )
    call = partial(tilery.feeds_repeat, feeds, repeats, len(sources), plan=plan)
    return _copying(call, feeds, sources, plan)


def routing() -> list[Workload]:
    moved = f"{_TOKENS} x {_HIDDEN} bfloat16, top {_TOP_K}"
    return [
        Workload(
            "dispatch_layout", f"{_TOKENS} x {_TOP_K} of {_EXPERTS}, {_RANKS} ranks", _set_up_layout
        ),
        Workload("permute", moved, _set_up_permute),
        Workload("combine", moved, _set_up_combine),
    ]


def repeats() -> list[Workload]:
    """Each writes about 512 MB, ten times what L2 holds."""
    shapes = {
        "2 KB rows, 0 to 16 copies": (1 << 15, 2048, 0, 16),
        "64 B rows, 0 to 16 copies": (1 << 20, 64, 0, 16),
        "one 1 KB row, 500,000 copies": (1, 1024, 500_000, 500_000),
    }
    return [
        Workload("feeds_repeat", name, partial(_set_up_repeat, *shape))
        for name, shape in shapes.items()
    ]
