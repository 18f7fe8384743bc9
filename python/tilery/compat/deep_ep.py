"""DeepEP's `Buffer`, on `torch.distributed`. Every rank must enter each dispatch and combine."""

import sys
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

import tilery
from tilery import _core
from tilery._torch.autograd import refuse_backward
from tilery.compat._exchange import Exchange

__all__ = ["Buffer", "Config", "EventOverlap"]

utils = sys.modules[f"{__name__}.utils"] = sys.modules[__name__]  # DeepEP has EventOverlap there.


class EventOverlap:
    """Each call is ordered on the current stream, so there is never anything to wait for."""

    def __init__(self, event: Any = None, extra_tensors: Any = None) -> None:
        self.event = event

    def current_stream_wait(self) -> None:
        pass

    def __enter__(self) -> "EventOverlap":
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class Config:
    """Tuning for DeepEP's own kernels, which is accepted and not used."""

    def __init__(self, *args: Any, **options: Any) -> None:
        pass

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        return 0

    def get_rdma_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        return 0


@dataclass(frozen=True)
class _Handle:
    slots: tilery.DispatchSlots
    sent: list[int]
    received: list[int]
    serial: int  # Which of its buffer's dispatches made it.


def _check(name: str, tensor: Any, rows: int | None, *dtypes: torch.dtype) -> str:
    """Returns what all ranks must have alike."""
    if not isinstance(tensor, Tensor):
        raise tilery.Error(f"{name} is a {type(tensor).__name__}, but must be a tensor")
    if tensor.ndim != 2 or rows not in (None, len(tensor)):
        wanted = "tokens" if rows is None else rows
        raise tilery.Error(f"{name} has shape {list(tensor.shape)}, but must be [{wanted}, size]")
    if dtypes and tensor.dtype not in dtypes:
        raise tilery.Error(f"{name} is {tensor.dtype}, but must be one of {dtypes}")
    return f"{name} {tensor.dtype} [*, {tensor.shape[1]}] on {tensor.device.type}"


def _require_handle(handle: Any, ranks: int) -> _Handle:
    if not isinstance(handle, _Handle) or len(handle.sent) != ranks:
        raise tilery.Error("handle must come from a dispatch in this group")
    return handle


def _require_equal(name: str, given: Any, wanted: Tensor, source: str) -> None:
    if not isinstance(given, Tensor) or given.shape != wanted.shape or (given != wanted).any():
        raise tilery.Error(f"{name} does not agree with {source}; take it from get_dispatch_layout")


class Buffer:
    num_sms = 20

    def __init__(
        self,
        group: Any,
        num_nvl_bytes: int = 0,
        num_rdma_bytes: int = 0,
        low_latency_mode: bool = False,
        *hints: Any,
        **more_hints: Any,
    ) -> None:
        if low_latency_mode:
            raise tilery.Error("Buffer: low_latency_mode is not supported")
        self._exchange = Exchange(group)
        self._dispatches = 0
        self.group, self.rank, self.group_size = group, self._exchange.rank, self._exchange.size
        self.num_nvl_bytes, self.num_rdma_bytes = num_nvl_bytes, num_rdma_bytes

    @staticmethod
    def set_num_sms(new_num_sms: int) -> None:
        Buffer.num_sms = new_num_sms

    @staticmethod
    def capture() -> EventOverlap:
        return EventOverlap()

    @staticmethod
    def get_dispatch_config(num_ranks: int) -> Config:
        return Config()

    get_combine_config = get_dispatch_config

    @staticmethod
    def _low_latency(*args: Any, **options: Any) -> NoReturn:
        raise tilery.Error("Buffer: the low-latency calls are not supported")

    low_latency_dispatch = low_latency_combine = _low_latency
    clean_low_latency_buffer = get_low_latency_rdma_size_hint = _low_latency

    def destroy(self) -> None:
        """There is nothing to release that dropping the buffer would not."""

    def get_dispatch_layout(
        self,
        topk_idx: Tensor,
        num_experts: int,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, None, Tensor, Tensor, EventOverlap]:
        """Needs no other rank, and so neither does its error."""
        per_rank, per_expert, flags = tilery.dispatch_layout(topk_idx, num_experts, self.group_size)
        return per_rank, None, per_expert, flags, EventOverlap()

    @_disable_dynamo  # What is sent depends on values, which a graph cannot hold.
    def dispatch(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        handle: Any = None,
        num_tokens_per_rank: Tensor | None = None,
        num_tokens_per_rdma_rank: Tensor | None = None,
        is_token_in_rank: Tensor | None = None,
        num_tokens_per_expert: Tensor | None = None,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        expert_alignment: int = 1,
        num_worst_tokens: int = 0,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Any, Tensor | None, Tensor | None, list[int] | None, Any, EventOverlap]:
        """Sends each token once to each rank that it needs. x may be (values, scales).

        Rows arrive by source rank, then token. Received ids are local; the others become -1, and
        their weights 0. With a `handle`, only x is sent, the same way as before.
        """
        parts = x if isinstance(x, tuple) else (x,)

        def prepare() -> tuple[tilery.DispatchSlots, str, list[int]]:
            if num_worst_tokens:
                raise tilery.Error("num_worst_tokens is not supported")
            if not isinstance(expert_alignment, Integral) or expert_alignment < 1:
                raise tilery.Error(f"expert_alignment is {expert_alignment}, but must be 1 or more")
            if handle is None:
                slots, alike = self._plan(
                    num_tokens_per_rank,
                    is_token_in_rank,
                    num_tokens_per_expert,
                    topk_idx,
                    topk_weights,
                )
            elif topk_idx is None and topk_weights is None:
                slots, alike = (
                    _require_handle(handle, self.group_size).slots,
                    [f"handle {handle.serial}"],
                )
            else:
                raise tilery.Error("with a handle, topk_idx and topk_weights must be None")
            alike += [_check("x", part, len(slots.slots)) for part in parts]
            for part in parts:
                self._exchange.require_carried("x", part, slots.slots)
            return slots, ", ".join(alike), slots.counts.tolist()

        slots, received = self._exchange.agree("dispatch", prepare)
        self._dispatches += 1
        route = _Handle(slots, slots.counts.tolist(), received, self._dispatches)
        arrived = tuple(refuse_backward("dispatch", self._scatter(p, route), [p]) for p in parts)
        recv_x = arrived if isinstance(x, tuple) else arrived[0]
        if handle is not None or num_tokens_per_expert is None:
            return recv_x, None, None, None, None, EventOverlap()

        counts = self._exchange.swap(
            num_tokens_per_expert.long().reshape(self.group_size, -1).contiguous()
        ).sum(0)
        aligned = (counts + -counts % expert_alignment).tolist()
        ids = weights = None
        if topk_idx is not None:
            ids = self._scatter(topk_idx, route) - self.rank * len(counts)
            foreign = (ids < 0) | (ids >= len(counts))
            ids.masked_fill_(foreign, -1)
            if topk_weights is not None:
                weights = self._scatter(topk_weights, route).masked_fill_(foreign, 0)
                refuse_backward("dispatch", weights, [topk_weights])
        return recv_x, ids, weights, aligned, route, EventOverlap()

    @_disable_dynamo
    def combine(
        self,
        x: Tensor,
        handle: Any,
        topk_weights: Tensor | None = None,
        bias: Tensor | tuple[Tensor, Tensor] | None = None,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, EventOverlap]:
        """Sends rows back, and adds up each token's. Weights are added up too, not applied."""
        biases = [b for b in (bias if isinstance(bias, tuple) else (bias,)) if b is not None]

        def prepare() -> tuple[_Handle, str, list[int]]:
            route = _require_handle(handle, self.group_size)
            floats = (torch.float32, torch.float16, torch.bfloat16)
            alike = [f"handle {route.serial}", _check("x", x, sum(route.received), *floats)]
            self._exchange.require_carried("x", x, route.slots.slots)
            if topk_weights is not None:
                alike.append(_check("topk_weights", topk_weights, len(x), *floats))
                self._exchange.require_carried("topk_weights", topk_weights, x)
            for term in biases:
                _check("bias", term, len(route.slots.slots), x.dtype)
                self._exchange.require_carried("bias", term, x)
                if term.shape[1] != x.shape[1]:
                    raise tilery.Error(f"bias has {term.shape[1]} columns, but x has {x.shape[1]}")
            return route, ", ".join(alike), route.received

        route, _ = self._exchange.agree("combine", prepare)
        weights = None if topk_weights is None else self._gather(topk_weights, route, [])
        combined = self._gather(x, route, biases)
        refuse_backward("combine", weights, [topk_weights])
        refuse_backward("combine", combined, [x, *biases])
        return combined, weights, EventOverlap()

    def _plan(
        self, per_rank: Any, flags: Any, per_expert: Any, topk_idx: Any, topk_weights: Any
    ) -> tuple[tilery.DispatchSlots, list[str]]:
        ranks = self.group_size
        _check("is_token_in_rank", flags, None, torch.bool)
        if flags.shape[1] != ranks:
            raise tilery.Error(
                f"is_token_in_rank has {flags.shape[1]} ranks, but the group {ranks}"
            )
        if not isinstance(per_expert, Tensor) or per_expert.ndim != 1 or len(per_expert) % ranks:
            raise tilery.Error(f"num_tokens_per_expert must be a tensor [a multiple of {ranks}]")
        self._exchange.require_carried("is_token_in_rank", flags)
        self._exchange.require_carried("num_tokens_per_expert", per_expert, flags)
        alike = [f"{len(per_expert)} experts"]
        if topk_idx is not None:
            alike.append(_check("topk_idx", topk_idx, len(flags)))
            self._exchange.require_carried("topk_idx", topk_idx, flags)
            layout = tilery.dispatch_layout(topk_idx.contiguous(), len(per_expert), ranks)
            _require_equal("num_tokens_per_expert", per_expert, layout[1], "topk_idx")
            _require_equal("is_token_in_rank", flags, layout[2], "topk_idx")
        if topk_weights is not None:
            alike.append(_check("topk_weights", topk_weights, len(flags), torch.float32))
            self._exchange.require_carried("topk_weights", topk_weights, flags)
            if topk_idx is None or topk_weights.shape != topk_idx.shape:
                raise tilery.Error("topk_weights needs a topk_idx of the same shape")
        chosen = torch.arange(ranks, device=flags.device).where(flags.contiguous(), -1)
        slots = tilery.dispatch_slots(chosen, ranks)
        slots = replace(slots, sources=slots.sources[: int(slots.offsets[-1])])
        _require_equal("num_tokens_per_rank", per_rank, slots.counts, "is_token_in_rank")
        return slots, alike

    def _scatter(self, rows: Tensor, route: _Handle) -> Tensor:
        staged = self._exchange.staging(sum(route.sent), rows)
        tilery.permute(rows.detach().contiguous(), route.slots, out=staged)
        row_bytes = rows.shape[1] * rows.element_size()
        arrived = rows.new_empty(sum(route.received) * row_bytes, dtype=torch.uint8)
        if arrived.is_cpu:
            _core.advise_huge_pages({"array": arrived})
        arrived = arrived.view(rows.dtype).view(sum(route.received), rows.shape[1])
        self._exchange.send(staged, route.sent, arrived, route.received)
        return arrived

    def _gather(self, rows: Tensor, route: _Handle, biases: list[Tensor]) -> Tensor:
        """A bias joins as more rows, so that it is added before the one rounding."""
        slots, tokens, returned = route.slots.slots, len(route.slots.slots), sum(route.sent)
        staged = self._exchange.staging(returned + len(biases) * tokens, rows)
        self._exchange.send(
            rows.detach().contiguous(), route.received, staged[:returned], route.sent
        )
        if biases:
            staged[returned:] = torch.cat(biases).detach()
            extra = torch.arange(returned, len(staged), dtype=torch.int32, device=rows.device)
            slots = torch.cat([slots, extra.view(len(biases), tokens).T], 1)
        combined: Tensor = _core.combine({"rows": staged, "slots": slots})
        return combined
