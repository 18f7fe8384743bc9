"""A whole layer of Q4_0 experts, whose weights are not in cache."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilery
from tilery._tools.bench import workload as common
from tilery._tools.bench.gguf_blocks import random_blocks
from tilery._tools.bench.routing import uniform_routing
from tilery._tools.bench.workload import Setup, Workload
from tilery._tools.files.tables import read_routing

Ids = NDArray[np.int64]

EXPERTS, HIDDEN, INTERMEDIATE, TOP_K, TOKENS = 64, 2048, 1408, 6, 512

_MOST_EXPERTS = 512  # Each takes 5 MB.

# What lut_linear's benchmark allows, for each of three products whose errors add up at random.
_TOLERANCE = 3**0.5 * 2 / 127


def _random_experts(rng: np.random.Generator, count: int, n: int, k: int) -> tilery.LutWeights:
    """Codes from -8 to 7 have a root mean square of 4.6, so these keep a row of x at its size."""
    blocks = random_blocks(rng, "Q4_0", (count, n, k), 3**0.5 / (4.6 * k**0.5))
    return tilery.lut_from_gguf(blocks, "Q4_0")


def _in_float64(x: NDArray[Any], ids: Ids, shares: NDArray[Any], *layer: Any) -> NDArray[Any]:
    """For one token."""
    total = np.zeros(len(x))
    for expert, share in zip(ids[ids >= 0].tolist(), shares[ids >= 0], strict=True):
        gate, up, down = (common.to_float64(w.expert(expert).dequantize()) for w in layer)
        gates = gate @ x
        total += share * (down @ (gates / (1 + np.exp(-gates)) * (up @ x)))
    return total


def _set_up(make_ids: Callable[[], Ids], experts: int) -> Setup:
    ids = make_ids()
    tokens, top_k = ids.shape
    rng = np.random.default_rng(0)
    gate, up = (_random_experts(rng, experts, INTERMEDIATE, HIDDEN) for _ in range(2))
    down = _random_experts(rng, experts, HIDDEN, INTERMEDIATE)
    x = common.random_floats(rng, (tokens, HIDDEN), "float32")
    shares = rng.random(ids.shape, np.float32)
    out = common.aligned(np.empty_like(x))

    used = np.unique(ids[ids >= 0])
    if tokens == 1:
        # The same few experts would stay in cache, so each call takes the next ones.
        ranks = np.searchsorted(used, ids)
        firsts = range(0, experts - len(used) + 1, max(len(used), 1))
        turns = [np.where(ids < 0, -1, ranks + first) for first in firsts]
        work = {"read": (gate.nbytes + up.nbytes + down.nbytes) * len(used) / experts}
    else:
        turns = [ids]
        work = {"int8": 2.0 * 3 * HIDDEN * INTERMEDIATE * int((ids >= 0).sum())}

    sample = sorted({0, tokens - 1})
    expected = [_in_float64(x[t], turns[0][t], shares[t], gate, up, down) for t in sample]
    forms: dict[str, Any] = {
        name: {"bits": w.bits, "group": w.group, "table_range": w.table_range}
        for name, w in {"gate": gate, "up": up, "down": down}.items()
    }
    return Setup(
        call=common.in_turn(
            [partial(tilery.lut_moe, x, turn, shares, gate, up, down, out=out) for turn in turns]
        ),
        plan=tilery.plan_lut_moe(
            tokens=tokens,
            top_k=top_k,
            experts=experts,
            hidden=HIDDEN,
            intermediate=INTERMEDIATE,
            **forms,
        ),
        work=work,
        error_of=lambda result: common.relative_error(result[sample], expected),
        tolerance=_TOLERANCE,
    )


def _workload(
    source: str, shape: tuple[int, ...], make_ids: Callable[[], Ids], experts: int
) -> Workload:
    name = f"{source}: {shape[0]} x {shape[1]} of {experts}, {HIDDEN} x {INTERMEDIATE}, Q4_0"
    return Workload("lut_moe", name, partial(_set_up, make_ids, experts), in_tour=False)


def generated() -> list[Workload]:
    return [
        _workload("uniform", (n, TOP_K), partial(uniform_routing, n, TOP_K, EXPERTS), EXPERTS)
        for n in (TOKENS, 1)
    ]


def from_routing(path: Path, experts: int | None) -> list[Workload]:
    """The file's first token, and its first 512."""
    ids = read_routing(path)
    highest = int(ids.max())
    experts = experts or max(highest + 1, EXPERTS)
    if not highest < experts <= _MOST_EXPERTS:
        raise tilery.Error(
            f"{path}: the highest id is {highest} and there are {experts} experts, but there must "
            f"be more than that id, and at most {_MOST_EXPERTS}"
        )
    batches = [ids[:tokens] for tokens in sorted({1, min(len(ids), TOKENS)})]
    return [_workload(path.stem, batch.shape, batch.copy, experts) for batch in batches]
