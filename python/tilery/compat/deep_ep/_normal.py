"""dispatch and combine, in which a token travels once to each rank that it needs."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import tilery
from tilery.compat.deep_ep._checks import FLOATS, check_rows, require_count, require_equal
from tilery.compat.deep_ep._exchange import Exchange
from tilery.compat.deep_ep._gradients import Trip
from tilery.compat.deep_ep._route import Route, slots_for


@dataclass(frozen=True)
class Handle:
    route: Route
    rank_prefix_matrix: Tensor  # int32. [i, j] is how many tokens ranks 0 to i send to rank j.

    def __getitem__(self, index: int) -> Tensor:
        if index != 0:
            raise tilery.Error(f"handle[{index}] is not supported; only handle[0] is")
        return self.rank_prefix_matrix


@dataclass(frozen=True)
class Layout:
    """A dispatch's routing arguments, not yet checked."""

    per_rank: Any
    flags: Any
    per_expert: Any
    topk_idx: Any
    topk_weights: Any

    def plan(self, exchange: Exchange) -> tuple[tilery.DispatchSlots, list[str]]:
        ranks, flags, per_expert, ids = exchange.size, self.flags, self.per_expert, self.topk_idx
        check_rows("is_token_in_rank", flags, None, torch.bool)
        if flags.shape[1] != ranks:
            raise tilery.Error(
                f"is_token_in_rank has {flags.shape[1]} ranks, but the group {ranks}"
            )
        if not isinstance(per_expert, Tensor) or per_expert.ndim != 1 or len(per_expert) % ranks:
            raise tilery.Error(f"num_tokens_per_expert must be a tensor [a multiple of {ranks}]")
        exchange.require_carried("is_token_in_rank", flags)
        exchange.require_carried("num_tokens_per_expert", per_expert, flags)
        alike = [f"{len(per_expert)} experts"]
        if ids is not None:
            alike.append(check_rows("topk_idx", ids, len(flags)))
            exchange.require_carried("topk_idx", ids, flags)
            layout = tilery.dispatch_layout(ids.contiguous(), len(per_expert), ranks)
            require_equal("num_tokens_per_expert", per_expert, layout[1], "topk_idx")
            require_equal("is_token_in_rank", flags, layout[2], "topk_idx")
        if self.topk_weights is not None:
            alike.append(check_rows("topk_weights", self.topk_weights, len(flags), torch.float32))
            exchange.require_carried("topk_weights", self.topk_weights, flags)
            if ids is None or self.topk_weights.shape != ids.shape:
                raise tilery.Error("topk_weights needs a topk_idx of the same shape")
        chosen = torch.arange(ranks, device=flags.device).where(flags.contiguous(), -1)
        slots = slots_for(chosen, ranks)
        require_equal("num_tokens_per_rank", self.per_rank, slots.counts, "is_token_in_rank")
        return slots, alike


def _route_of(handle: Any, exchange: Exchange) -> Route:
    if not isinstance(handle, Handle) or len(handle.route.sent) != exchange.size:
        raise tilery.Error("handle must come from a dispatch in this group")
    return handle.route


def _named_parts(x: Any) -> dict[str, Any]:
    return {f"x[{n}]": part for n, part in enumerate(x)} if isinstance(x, tuple) else {"x": x}


def _check_parts(exchange: Exchange, x: Any, slots: tilery.DispatchSlots) -> list[str]:
    parts = _named_parts(x)
    if not 1 <= len(parts) <= 8:  # The header has a bit for each.
        raise tilery.Error(f"x has {len(parts)} parts, but must be a tensor or (values, scales)")
    alike = [check_rows(name, part, len(slots.slots)) for name, part in parts.items()]
    for name, part in parts.items():
        exchange.require_carried(name, part, slots.slots)
    return alike


def _padding(exchange: Exchange, arriving: int, num_worst_tokens: int) -> int:
    """Only the receiver knows whether its rows fit, so the ranks must agree once more."""

    def prepare() -> tuple[int, str, list[int]]:
        if arriving > num_worst_tokens:
            raise tilery.Error(f"num_worst_tokens is {num_worst_tokens}, but {arriving} arrive")
        return int(num_worst_tokens) - arriving, "its padding", [0] * exchange.size

    return exchange.agree("dispatch", prepare)[0] if num_worst_tokens else 0


def dispatch(
    exchange: Exchange, x: Any, layout: Layout, expert_alignment: int, num_worst_tokens: int
) -> tuple[Any, Tensor | None, Tensor | None, list[int], Handle]:
    carried = _named_parts(x)
    if layout.topk_weights is not None:
        carried["topk_weights"] = layout.topk_weights

    def prepare() -> tuple[tilery.DispatchSlots, str, list[int]]:
        require_count("expert_alignment", expert_alignment, 1)
        require_count("num_worst_tokens", num_worst_tokens, 0)
        slots, alike = layout.plan(exchange)
        alike += _check_parts(exchange, x, slots) + ["num_worst_tokens"] * bool(num_worst_tokens)
        return slots, ", ".join(alike), slots.counts.tolist()

    parts = list(carried.values())
    slots, agreement = exchange.agree("dispatch", prepare, parts)
    padding = _padding(exchange, sum(agreement.numbers), num_worst_tokens)
    route = Route(slots, slots.counts.tolist(), agreement.numbers, agreement.serial, padding)
    arrived = list(Trip("dispatch", exchange, route, agreement, True, list(carried)).carry(parts))

    ranks, experts = exchange.size, len(layout.per_expert) // exchange.size
    tallies = [slots.counts.expand(ranks, ranks), layout.per_expert.reshape(ranks, experts)]
    theirs = exchange.swap(torch.cat([tally.long() for tally in tallies], 1))
    handle = Handle(route, theirs[:, :ranks].cumsum(0, dtype=torch.int32))
    counts = theirs[:, ranks:].sum(0)
    aligned = [] if num_worst_tokens else (counts + -counts % expert_alignment).tolist()

    ids = weights = None
    if layout.topk_idx is not None:
        ids = route.scatter(exchange, layout.topk_idx) - exchange.rank * experts
        foreign = (ids < 0) | (ids >= experts)
        foreign[sum(route.received) :] = True
        ids.masked_fill_(foreign, -1)
        if layout.topk_weights is not None:
            weights = arrived.pop().masked_fill(foreign, 0)
    return tuple(arrived) if isinstance(x, tuple) else arrived[0], ids, weights, aligned, handle


def dispatch_again(
    exchange: Exchange, x: Any, layout: Layout, handle: Any, num_worst_tokens: int
) -> Any:
    carried = _named_parts(x)

    def prepare() -> tuple[Route, str, list[int]]:
        if layout.topk_idx is not None or layout.topk_weights is not None:
            raise tilery.Error("with a handle, topk_idx and topk_weights must be None")
        route = _route_of(handle, exchange)
        if num_worst_tokens not in (0, route.rows):
            raise tilery.Error(
                f"num_worst_tokens is {num_worst_tokens}, but the handle is for {route.rows} rows"
            )
        alike = [f"handle {route.serial}", *_check_parts(exchange, x, route.slots)]
        return route, ", ".join(alike), route.sent

    parts = list(carried.values())
    route, agreement = exchange.agree("dispatch", prepare, parts)
    arrived = Trip("dispatch", exchange, route, agreement, True, list(carried)).carry(parts)
    return tuple(arrived) if isinstance(x, tuple) else arrived[0]


def combine(
    exchange: Exchange, x: Tensor, handle: Any, topk_weights: Tensor | None, bias: Any
) -> tuple[Tensor, Tensor | None]:
    biases = [b for b in (bias if isinstance(bias, tuple) else (bias,)) if b is not None]
    carried = {"x": x} if topk_weights is None else {"x": x, "topk_weights": topk_weights}

    def prepare() -> tuple[Route, str, list[int]]:
        route = _route_of(handle, exchange)
        alike = [f"handle {route.serial}"]
        for name, part in carried.items():
            alike.append(check_rows(name, part, route.rows, *FLOATS))
            exchange.require_carried(name, part, route.slots.slots)
        for term in biases:
            check_rows("bias", term, route.tokens, x.dtype)
            exchange.require_carried("bias", term, x)
            if term.shape[1] != x.shape[1]:
                raise tilery.Error(f"bias has {term.shape[1]} columns, but x has {x.shape[1]}")
        return route, ", ".join(alike), route.received

    parts = list(carried.values())
    route, agreement = exchange.agree("combine", prepare, parts)
    sums = Trip("combine", exchange, route, agreement, False, list(carried)).carry(parts, biases)
    return sums[0], None if topk_weights is None else sums[1]
