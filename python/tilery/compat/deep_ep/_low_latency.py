"""The low-latency calls, in which a token travels once for each expert that it chose.

Rows arrive by source rank, then expert, then token. They are then placed in a padded array of
[local experts, ranks * max_tokens, hidden], where each expert's come first.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

import tilery
from tilery._torch.autograd import refuse_backward, run_forward_only
from tilery.compat.deep_ep._checks import (
    FLOATS,
    check_rows,
    refuse_options,
    require_count,
    require_shape,
)
from tilery.compat.deep_ep._exchange import Exchange
from tilery.compat.deep_ep._float8 import Float8
from tilery.compat.deep_ep._route import Route, slots_for


@dataclass(frozen=True)
class Handle:
    """Can be indexed and unpacked as DeepEP's."""

    route: Route
    topk_idx: Tensor
    places: Tensor  # [rows]: where each is in the padded array, with its first two axes as one.
    shape: tuple[int, int, int]  # Of that array.
    dtype: torch.dtype  # Of x, before any cast.
    src_info: Tensor  # int32 [local experts, ranks * max_tokens]: a row's token, on its own rank.
    layout_range: Tensor  # int64 [local experts, ranks]: first row << 32 | count.

    def __getitem__(self, index: Any) -> Any:
        (experts, room, hidden), ranks = self.shape, len(self.route.sent)
        return (self.src_info, self.layout_range, room // ranks, hidden, experts * ranks)[index]

    def __len__(self) -> int:
        return 5


def require_handle(handle: Any, exchange: Exchange, prefix: str = "") -> Handle:
    if not isinstance(handle, Handle) or len(handle.route.sent) != exchange.size:
        raise tilery.Error(f"{prefix}handle must come from a low_latency_dispatch in this group")
    return handle


def _places(counts: Tensor, room: int) -> tuple[Tensor, Tensor]:
    """From the rows of each [rank, expert]: each row's place, and DeepEP's layout ranges."""
    firsts, runs = counts.cumsum(0) - counts, counts.flatten()
    targets = firsts + room * torch.arange(counts.shape[1], device=counts.device)
    shifts = (targets.flatten() - (runs.cumsum(0) - runs)).repeat_interleave(runs)
    places = shifts + torch.arange(len(shifts), device=counts.device)
    return places, (firsts << 32 | counts).T.contiguous()


def _padded(rows: Tensor, places: Tensor, experts: int, room: int) -> Tensor:
    """As bytes, since PyTorch does not index every dtype."""
    size = rows.shape[1] * rows.element_size()
    padded = rows.new_zeros(experts * room, size, dtype=torch.uint8)
    padded.index_copy_(0, places, rows.flatten().view(torch.uint8).view(len(rows), size))
    return padded.flatten().view(rows.dtype).view(experts, room, rows.shape[1]).detach()


def dispatch(
    exchange: Exchange,
    x: Tensor,
    topk_idx: Tensor,
    max_tokens: int,
    num_experts: int,
    totals: Tensor | None,
    float8: Float8 | None,
    unsupported: dict[str, Any],
) -> tuple[Any, Tensor, Handle]:
    call, ranks = "low_latency_dispatch", exchange.size

    def prepare() -> tuple[tuple[tilery.DispatchSlots, list[int]], str, list[int]]:
        refuse_options(unsupported)
        require_count("num_max_dispatch_tokens_per_rank", max_tokens, 1)
        require_count("num_experts", num_experts, 1)
        if num_experts % ranks:
            raise tilery.Error(f"num_experts is {num_experts}, but must be a multiple of {ranks}")
        form = check_rows("x", x, None, *FLOATS)
        check_rows("topk_idx", topk_idx, len(x), torch.int64, torch.int32)
        exchange.require_carried("topk_idx", topk_idx)
        exchange.require_carried("x", x, topk_idx)
        if totals is not None:
            name = "cumulative_local_expert_recv_stats"
            require_shape(name, totals, (num_experts // ranks,), torch.int32)
            exchange.require_carried(name, totals, topk_idx)
        if float8 is not None:
            float8.check(x.shape[1])
        slots = slots_for(topk_idx.contiguous(), num_experts)
        limit = f"but num_max_dispatch_tokens_per_rank is {max_tokens}"
        if len(x) > max_tokens:
            raise tilery.Error(f"x has {len(x)} tokens, {limit}")
        if (most := int(slots.counts.max())) > max_tokens:
            raise tilery.Error(f"topk_idx chooses one expert {most} times, {limit}")
        sent = slots.counts.view(ranks, -1).sum(1).tolist()
        alike = (
            f"{num_experts} experts, at most {max_tokens} tokens, {form}, as {float8 or 'it is'}"
        )
        return (slots, sent), alike, sent

    (slots, sent), agreement = exchange.agree(call, prepare)
    route = Route(slots, sent, agreement.numbers, agreement.serial)
    experts, room = int(num_experts) // ranks, ranks * int(max_tokens)
    counts = exchange.swap(slots.counts.long().view(ranks, experts))
    places, ranges = _places(counts, room)

    def send(rows: Tensor) -> Tensor:
        return _padded(route.scatter(exchange, rows), places, experts, room)

    arrived: Any
    if float8 is None:
        arrived = send(x)
    else:
        values, scales = map(send, float8.cast(x))
        arrived = values, scales.mT.contiguous().mT  # By column, as DeepGEMM reads them.
    tokens = send(torch.arange(len(x), dtype=torch.int32, device=x.device)[:, None])[..., 0]
    shape = (experts, room, x.shape[1])
    handle = Handle(route, topk_idx.clone(), places, shape, x.dtype, tokens, ranges)
    received = counts.sum(0, dtype=torch.int32)
    if totals is not None:
        totals += received
    return refuse_backward(call, arrived, [x]), received, handle


def combine(
    exchange: Exchange,
    x: Tensor | None,
    topk_idx: Tensor,
    topk_weights: Tensor,
    handle: Any,
    out: Tensor | None,
    unsupported: dict[str, Any],
) -> Tensor:
    call = "low_latency_combine"

    def prepare() -> tuple[Tensor, str, list[int]]:
        refuse_options(unsupported)
        ids = require_handle(handle, exchange).topk_idx
        if x is None:
            raise tilery.Error("x must be a tensor or, with zero_copy, its buffer must be filled")
        given: list[tuple[str, Tensor, tuple[int, ...], tuple[torch.dtype, ...]]] = [
            ("x", x, handle.shape, FLOATS),
            ("topk_idx", topk_idx, ids.shape, (torch.int64, torch.int32)),
            ("topk_weights", topk_weights, ids.shape, (torch.float32,)),
        ]
        if out is not None and isinstance(x, Tensor):
            given.append(("out", out, (len(ids), handle.shape[2]), (x.dtype,)))
        for name, tensor, shape, dtypes in given:
            require_shape(name, tensor, shape, *dtypes)
            exchange.require_carried(name, tensor, ids)
        for token, k in ((topk_idx != ids) & (topk_idx != -1)).nonzero()[:1].tolist():
            raise tilery.Error(
                f"topk_idx[{token}][{k}] is {int(topk_idx[token, k])}, but must be -1 or what "
                f"was dispatched, {int(ids[token, k])}"
            )
        rows = x.detach().flatten(0, 1).index_select(0, handle.places)
        return rows, f"handle {handle.route.serial}, x {x.dtype}", handle.route.received

    rows, _ = exchange.agree(call, prepare)
    slots = handle.route.slots
    wanted = replace(slots, slots=slots.slots.masked_fill(topk_idx == -1, -1).contiguous())
    sums = replace(handle.route, slots=wanted).gather(exchange, rows, weights=topk_weights)

    def deliver() -> Any:
        if out is None:
            return sums
        out.detach().copy_(sums)
        return out

    result: Tensor = run_forward_only(call, deliver, [x, topk_weights], [out])
    return result
