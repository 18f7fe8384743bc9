"""dispatch and combine as autograd sees them: each is the other's backward pass.

A call is one node, whatever it carries, so that every rank's all-to-alls come in the same order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

import tilery
from tilery._torch.outside import outside_graphs
from tilery.compat.deep_ep._checks import FLOATS
from tilery.compat.deep_ep._exchange import Agreement, Exchange, is_recorded
from tilery.compat.deep_ep._route import Route


@dataclass(frozen=True)
class Trip:
    """One call's movement of rows, which all ranks have agreed to."""

    call: str
    exchange: Exchange
    route: Route
    agreement: Agreement
    is_outward: bool  # From tokens to their experts' ranks.
    names: Sequence[str]  # Of what it carries.

    def carry(self, parts: Sequence[Tensor], biases: Sequence[Tensor] = ()) -> Sequence[Tensor]:
        """A result for each part. On the way back, the biases are added to the first."""
        if not (any(self.agreement.recorded) or any(map(is_recorded, biases))):
            return self.move(parts, biases)
        # With this, a rank whose own tensors need no gradient still hears of a refusal.
        anchor = torch.empty(0, requires_grad=True)
        results: Sequence[Tensor] = _Recorded.apply(self, anchor, *parts, *biases)
        return results

    def move(self, parts: Sequence[Tensor], biases: Sequence[Tensor]) -> list[Tensor]:
        if self.is_outward:
            return [self.route.scatter(self.exchange, part) for part in parts]
        return [
            self.route.gather(self.exchange, part, biases if place == 0 else ())
            for place, part in enumerate(parts)
        ]

    def ranks_recording(self, place: int) -> list[int]:
        return [rank for rank, bits in enumerate(self.agreement.recorded) if bits >> place & 1]

    def carry_back(self, gradients: Sequence[Tensor]) -> list[Tensor | None]:
        """Each part's gradient, or None if it needs none."""
        places = [place for place in range(len(gradients)) if self.ranks_recording(place)]
        for place in places:
            self._require_gradient(place, gradients[place].dtype)
        if not places:
            return [None] * len(gradients)
        names, parts = [self.names[p] for p in places], [gradients[p] for p in places]
        call = f"{self.call}'s backward pass"

        def prepare() -> tuple[None, str, list[int]]:
            for name, part in zip(names, parts, strict=True):
                self.exchange.require_carried(f"the gradient of {name}", part)
            return None, f"call {self.agreement.serial}", [0] * self.exchange.size

        _, agreement = self.exchange.agree(call, prepare, parts)
        back = replace(
            self, call=call, agreement=agreement, is_outward=not self.is_outward, names=names
        )
        results = dict(zip(places, back.carry(parts), strict=True))
        return [results.get(place) for place in range(len(gradients))]

    def _require_gradient(self, place: int, dtype: torch.dtype) -> None:
        """Every rank knows these facts, so all raise with no word from the others.

        The forward pass does not raise, since it may well be all that the caller runs.
        """
        name, ranks = self.names[place], self.ranks_recording(place)
        for other in sorted(set(range(self.exchange.size)) - set(ranks)):
            raise tilery.Error(
                f"{self.call}: {name} requires a gradient on rank {ranks[0]}, but not on rank "
                f"{other}; every rank must join the backward pass, even one that has no rows"
            )
        if dtype not in FLOATS:
            raise tilery.Error(f"{self.call}: {name} is {dtype}, but only {FLOATS} have gradients")


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, trip: Trip, anchor: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        parts, biases = tensors[: len(trip.names)], tensors[len(trip.names) :]
        results = trip.move(parts, biases)
        is_live = [bool(trip.ranks_recording(place)) for place in range(len(parts))]
        is_live[0] |= any(bias.requires_grad for bias in biases)
        ctx.mark_non_differentiable(*(x for p, x in enumerate(results) if not is_live[p]))
        ctx.trip, ctx.biases = trip, len(biases)
        # Checkpointing reruns a forward pass when a saved tensor is first needed, and only as far
        # as the last one. Saving one here makes all ranks rerun the same calls, at the same time.
        ctx.save_for_backward(anchor)
        return tuple(results)

    @staticmethod
    @outside_graphs
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors
        return None, None, *ctx.trip.carry_back(gradients), *[gradients[0]] * ctx.biases
