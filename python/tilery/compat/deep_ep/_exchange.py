"""All-to-alls that every rank enters, or none does."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from tilery import _core
from tilery._torch.autograd import refuse_tangents

T = TypeVar("T")


def is_recorded(x: object) -> bool:
    return isinstance(x, Tensor) and x.requires_grad and torch.is_grad_enabled()


@dataclass(frozen=True)
class Agreement:
    serial: int  # Which of its buffer's calls this is.
    numbers: list[int]  # What each rank had for this one.
    recorded: list[int]  # For each rank, a bit for each carried tensor that autograd records.


class Exchange:
    def __init__(self, group: Any) -> None:
        self._group = group
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        # Such as "cpu:gloo,cuda:nccl". `get_backend` only repeats what the group was asked for.
        self._backends = dist.get_backend_config(group)
        self._places = [pair.partition(":")[0] for pair in self._backends.split(",")]
        self._header_place = "cpu" if "cpu" in self._places else self._places[0]
        self._staging: Tensor | None = None
        self._calls = 0

    def stream(self) -> Any:
        """The stream that calls are ordered on."""
        if "cuda" in self._places and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            return torch.cuda.current_stream()
        return torch.cpu.current_stream()

    def require_carried(self, name: str, tensor: Tensor, beside: Tensor | None = None) -> None:
        """For use in `prepare`, where a refusal reaches every rank. A later one would not."""
        place = tensor.device
        if place.type not in self._places:
            raise _core.Error(f"{name} is on {place}, but the group has only {self._backends}")
        if beside is not None and place != beside.device:
            raise _core.Error(f"{name} is on {place}, but the routing is on {beside.device}")
        _core.require_readable("Buffer", name, tensor)
        refuse_tangents("Buffer", [tensor])

    def agree(
        self,
        call: str,
        prepare: Callable[[], tuple[T, str, Sequence[int]]],
        carried: Sequence[object] = (),
    ) -> tuple[T, Agreement]:
        """Runs `prepare` on every rank, and raises on all of them if it raises on any.

        It returns a result, a description of whatever all ranks must have alike, and a number for
        each rank. `carried` is what the call will send, and a backward pass might send back.
        """
        failure, recorded = None, 0
        try:
            result, text, numbers = prepare()
            recorded = sum(is_recorded(x) << place for place, x in enumerate(carried))
            if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
                torch.cuda.current_stream().synchronize()
                _core.check_gpu_inputs()
        except Exception as error:  # Whatever it is, the others must not be left waiting.
            failure, text, numbers = error, str(error), [0] * self.size
        digest = -1 if failure else zlib.crc32(f"{call} {text}".encode())
        header = [[digest, number, recorded] for number in numbers]
        sent = torch.tensor(header, device=self._header_place)
        digests, received, all_recorded = self.swap(sent).T.tolist()
        if set(digests) == {digest} and failure is None:
            self._calls += 1
            return result, Agreement(self._calls, received, all_recorded)

        texts: list[Any] = [None] * self.size
        dist.all_gather_object(texts, text if failure else f"{call} of {text}", self._group)
        if -1 in digests:
            rank = digests.index(-1)
            raise _core.Error(f"{call}: bad input on rank {rank}: {texts[rank]}") from failure
        usual = max(digests, key=digests.count)
        rank, other = next(r for r, d in enumerate(digests) if d != usual), digests.index(usual)
        raise _core.Error(
            f"{call}: rank {rank} has {texts[rank]}, but rank {other} has {texts[other]}"
        )

    def swap(self, rows: Tensor) -> Tensor:
        """Sends row r to rank r."""
        received = torch.empty_like(rows)
        dist.all_to_all_single(received, rows, group=self._group)
        return received

    def send(self, rows: Tensor, counts: list[int], into: Tensor, their_counts: list[int]) -> None:
        """As bytes, since gloo does not take every dtype."""
        received, sent = (x.unsqueeze(-1).view(torch.uint8) for x in (into, rows))
        dist.all_to_all_single(received, sent, their_counts, counts, group=self._group)

    def staging(self, rows: int, like: Tensor) -> Tensor:
        """Memory that is kept between calls, because touching new pages costs more than copying."""
        size = rows * math.prod(like.shape[1:]) * like.element_size()
        if (
            self._staging is None
            or len(self._staging) < size
            or self._staging.device != like.device
        ):
            with torch.inference_mode(False):  # A later call may be outside that mode.
                self._staging = torch.empty(size, dtype=torch.uint8, device=like.device)
        return self._staging[:size].view(like.dtype).view(rows, *like.shape[1:])
