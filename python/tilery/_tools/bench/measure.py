"""Checks a workload, then times it in turns with its ceilings and its peers."""

import math
import sys
import time
from dataclasses import dataclass
from functools import cached_property, partial

from tilery import _core
from tilery._tools.bench.workload import ROTATION_BYTES, Call, Setup, Workload, import_if_installed

ROUNDS = 5
_TURN_SECONDS = 0.03  # Short calls are repeated for this long in each turn.

# The faster way to write depends on the CPU.
_LOOPS = {"write": ("write", "stream"), "copy": ("copy", "streaming copy")}
_UNITS = {
    "float32": "FLOP/s",
    "bfloat16": "FLOP/s",
    "int8": "OP/s",
    "read": "B/s",
    "write": "B/s",
    "copy": "B/s",
}


@dataclass(frozen=True)
class PeerResult:
    name: str
    seconds: float
    error: float


@dataclass(frozen=True)
class Result:
    op: str
    workload: str
    kernel: str
    other_kernels: list[str]  # That also ran.
    seconds: float
    rate: float
    unit: str
    ceilings: dict[str, float]  # Per second, as measured beside this workload.
    share: float  # The time that the work would take at the ceilings, over the time it took.
    error: float
    tolerance: float
    findings: list[str]
    ok: bool
    peers: list[PeerResult]


def _best_of_turn(call: Call) -> float:
    best = math.inf
    deadline = time.perf_counter() + _TURN_SECONDS
    while True:
        start = time.perf_counter()
        call()
        end = time.perf_counter()
        best = min(best, end - start)
        if end > deadline:
            return best


def _run_once(setup: Setup) -> tuple[float, list[str]]:
    """The error, and the kernels that ran, the plan's own first."""
    results = []
    kernels = _core.kernels_run_by(lambda: results.append(setup.call()))
    planned = setup.plan.to_dict()["kernel"] if setup.plan else None
    return setup.error_of(results[0]), sorted(set(kernels), key=lambda k: (k != planned, k))


class Bench:
    def __init__(self, *, with_peers: bool, turns: int | None = None) -> None:
        self.turns = turns or ROUNDS
        self._with_peers = with_peers

    @cached_property
    def _ceilings(self) -> _core.Ceilings:
        return _core.Ceilings(ROTATION_BYTES)

    def _seconds(self, setup: Setup, call: Call) -> float:
        return _best_of_turn(call)

    def _peer_calls(self, setup: Setup) -> dict[str, Call]:
        calls = {}
        for peer in setup.peers if self._with_peers else ():
            needed = filter(None, (peer.module, peer.also_needs))
            if not all(map(import_if_installed, needed)):
                continue
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(_core.num_threads())
            if call := peer.prepare(peer.module and import_if_installed(peer.module)):
                calls[peer.name] = call
        return calls

    def _ceiling(self, kind: str) -> float:
        rates = []
        for loop in _LOOPS.get(kind, (kind,)):
            call = partial(self._ceilings.run, loop)
            rates.append(call() / _best_of_turn(call))
        return max(rates)

    def measure(self, workload: Workload) -> Result:
        setup = workload.set_up()
        findings = [repr(finding) for finding in _core.check(setup.plan)] if setup.plan else []
        error, kernels = _run_once(setup)
        peers = self._peer_calls(setup)
        peer_errors = {name: setup.error_of(call()) for name, call in peers.items()}

        seconds = math.inf
        peer_seconds = dict.fromkeys(peers, math.inf)
        ceilings = {kind: 0.0 for kind in setup.work if kind in _UNITS}
        for turn in range(self.turns):
            for kind in ceilings:
                ceilings[kind] = max(ceilings[kind], self._ceiling(kind))
            seconds = min(seconds, self._seconds(setup, setup.call) / setup.repeats)
            for name, call in peers.items():
                # More turns would not change the standing of a peer that is this far behind.
                if turn == 0 or peer_seconds[name] < max(1, 3 * seconds):
                    peer_seconds[name] = min(peer_seconds[name], self._seconds(setup, call))

        kind, amount = next(iter(setup.work.items()))
        return Result(
            op=workload.op,
            workload=workload.name,
            kernel=kernels[0] if kernels else "-",
            other_kernels=kernels[1:],
            seconds=seconds,
            rate=amount / seconds,
            unit=_UNITS.get(kind, f" {kind}/s"),
            ceilings=ceilings,
            share=sum(setup.work[kind] / ceilings[kind] for kind in ceilings) / seconds,
            error=error,
            tolerance=setup.tolerance,
            findings=findings,
            ok=error <= setup.tolerance and not findings,
            peers=[PeerResult(name, peer_seconds[name], peer_errors[name]) for name in peers],
        )
