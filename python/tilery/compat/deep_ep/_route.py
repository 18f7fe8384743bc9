"""Moves rows from their tokens to other ranks, and back. Autograd sees none of this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

import tilery
from tilery import _core
from tilery.compat.deep_ep._exchange import Exchange


def slots_for(ids: Tensor, groups: int) -> tilery.DispatchSlots:
    """`dispatch_slots`, without the spare rows that it has on a GPU."""
    slots = tilery.dispatch_slots(ids, groups)
    return replace(slots, sources=slots.sources[: int(slots.offsets[-1])])


@dataclass(frozen=True)
class Route:
    slots: tilery.DispatchSlots
    sent: list[int]  # Rows to each rank.
    received: list[int]  # Rows from each rank.
    serial: int  # Which of its buffer's calls made it.
    padding: int = 0  # Rows of zeros after those received.

    @property
    def tokens(self) -> int:
        return len(self.slots.slots)

    @property
    def rows(self) -> int:
        return sum(self.received) + self.padding

    def scatter(self, exchange: Exchange, x: Tensor) -> Tensor:
        """From [tokens, size] to [rows, size]."""
        staged = exchange.staging(sum(self.sent), x)
        tilery.permute(x.detach().contiguous(), self.slots, out=staged)
        memory = x.new_empty(self.rows * x.shape[1] * x.element_size(), dtype=torch.uint8)
        if memory.is_cpu:
            _core.advise_huge_pages({"array": memory})
        arrived, count = memory.view(x.dtype).view(self.rows, x.shape[1]), sum(self.received)
        memory[count * x.shape[1] * x.element_size() :].zero_()
        exchange.send(staged, self.sent, arrived[:count], self.received)
        return arrived.detach()  # Autograd would bar writes to a view that a function returns.

    def gather(
        self,
        exchange: Exchange,
        rows: Tensor,
        biases: Sequence[Tensor] = (),
        weights: Tensor | None = None,
    ) -> Tensor:
        """From [rows, size] to each token's sum, with either biases or a weight for each slot.

        A bias joins as more rows, so that it is added before the one rounding.
        """
        slots, returned = self.slots.slots, sum(self.sent)
        staged = exchange.staging(returned + len(biases) * self.tokens, rows)
        leaving = rows.detach()[: sum(self.received)].contiguous()
        exchange.send(leaving, self.received, staged[:returned], self.sent)
        if biases:
            staged[returned:] = torch.cat([bias.detach() for bias in biases])
            extra = torch.arange(returned, len(staged), dtype=torch.int32, device=rows.device)
            slots = torch.cat([slots, extra.view(len(biases), self.tokens).T], 1)
        weights = None if weights is None else weights.detach().contiguous()
        combined: Tensor = _core.combine({"rows": staged, "slots": slots, "weights": weights})
        return combined
