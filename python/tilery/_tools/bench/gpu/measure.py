"""Times calls on the device, as replays of a CUDA graph where they can be captured."""

import math
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tilery._tools.bench.measure import Bench, Result
from tilery._tools.bench.workload import Call, Setup, Workload

_TURN_SECONDS = 0.02


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def relative_error(found: Tensor, expected: Tensor) -> float:
    """As the CPU's benchmark counts it, without leaving the device."""
    if found.shape != expected.shape:
        return math.inf
    difference = float((found.double() - expected.double()).abs().max())
    return math.inf if math.isnan(difference) else difference / float(expected.abs().max() or 1)


def _device_seconds(call: Call) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in "ab")  # type: ignore[no-untyped-call]
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def _graph_timer(call: Call) -> Callable[[], float]:
    # Several calls to a graph, or its launch would show; and a multiple of the copies rotated.
    calls = 16 if _device_seconds(call) < 2e-3 else 2
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    return lambda: _device_seconds(graph.replay) / calls


class GpuBench(Bench):
    def __init__(self, card: dict[str, Any], *, with_peers: bool, turns: int | None = None) -> None:
        super().__init__(with_peers=with_peers, turns=turns)
        self._card = card
        self._timers: dict[Call, Callable[[], float]] = {}

    @cached_property
    def _loops(self) -> dict[str, tuple[float, Callable[[], float]]]:
        source, copy = normal(2, 1 << 30)
        left, right, product = normal(3, 8192, 8192)
        self._operands = left  # A graph does not keep them alive.
        return {
            # In a graph this would go to a copy engine, which is a third slower.
            "copy": (2 * source.nbytes, lambda: _device_seconds(lambda: copy.copy_(source))),
            "bfloat16": (2 * 8192**3, _graph_timer(lambda: torch.mm(left, right.T, out=product))),
        }

    def _ceiling(self, kind: str) -> float:
        work, timer = self._loops[kind]
        return work / self._best(timer)

    def _best(self, timer: Callable[[], float]) -> float:
        # A card that has been at its power limit runs slower for a while, whatever comes next.
        time.sleep(2 * _TURN_SECONDS)
        best, deadline = math.inf, time.perf_counter() + _TURN_SECONDS
        while best == math.inf or time.perf_counter() < deadline:
            best = min(best, timer())
        return best

    def _seconds(self, setup: Setup, call: Call) -> float:
        if call not in self._timers:
            self._timers[call] = (
                (lambda: _device_seconds(call)) if setup.waits else _graph_timer(call)
            )
        return self._best(self._timers[call])

    def measure(self, workload: Workload) -> Result:
        torch.manual_seed(0)
        try:
            return super().measure(workload)
        finally:
            self._timers.clear()
